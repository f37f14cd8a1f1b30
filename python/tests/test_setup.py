"""Both forms of setup, and what they refuse."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from mooncake.store import MooncakeDistributedStore, bind_to_numa_node
from support import MiB, reserve_port


@pytest.fixture
def settings(master):
    return {"local_hostname": "127.0.0.1", "metadata_server": "P2PHANDSHAKE", "master_server_addr": master.address}


def test_a_dict_takes_aliases_and_sizes_with_units(master, logged):
    store = MooncakeDistributedStore()
    config = {
        "local_hostname": "127.0.0.1",
        "metadata_server": "",
        "master_server_address": master.address,
        "device_name": "ignored_under_tcp",
        "global_segment_size": 8 * MiB,
        "local_buffer_size": "1.5 K",
    }
    assert store.setup(config) == 0
    assert logged() == []
    assert (store.put("fits", bytes(1536)), store.put("does not", bytes(1537))) == (0, -600)
    assert store.close() == 0


def test_settings_without_effect_draw_one_warning(settings, logged):
    store = MooncakeDistributedStore()
    assert store.setup(config={**settings, "protocl": "tcp", "enable_ssd_offload": True}) == 0
    [line] = logged()
    assert "protocl" in line and "enable_ssd_offload" in line
    assert store.close() == 0


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        ({"local_hostname": ""}, -600, "local_hostname"),
        ({"local_hostname": "127.0.0.1\0"}, -600, "NUL"),
        ({"global_segment_size": "50%"}, -600, "global_segment_size"),
        ({"global_segment_size": -1}, -600, "global_segment_size"),
        ({"global_segment_size": "4KB"}, -600, "1 MiB"),
        ({"global_segment_size": "1000TB"}, -600, "memory"),
        ({"local_buffer_size": 16}, -600, "add a unit"),
        ({"local_buffer_size": "2TB"}, -600, "local_buffer_size"),
        ({"master_server_addr": "etcd://127.0.0.1:0"}, -600, "list the masters"),
        ({"protocol": "pigeon"}, -1, "pigeon"),
        ({"protocol": "pigeon", "local_hostname": "127.0.0.1:0"}, -600, "pigeon"),
    ],
)
def test_a_bad_setting_is_named_and_setup_can_be_tried_again(settings, logged, change, code, cause):
    store = MooncakeDistributedStore()
    assert store.setup({**settings, **change}) == code
    [line] = logged()
    assert cause in line
    assert (store.health_check(), store.setup(settings), store.health_check(), store.close()) == (1, 0, 0, 0)


@pytest.mark.parametrize("name", ["local_hostname", "metadata_server"])
def test_a_dict_needs_host_and_metadata(settings, logged, name):
    del settings[name]
    assert MooncakeDistributedStore().setup(settings) == -600
    [line] = logged()
    assert name in line


@pytest.mark.parametrize("name", ["MC_LOG_LEVEL", "MC_RPC_TIMEOUT_MS", "MC_STORE_CLIENT_SETUP_RETRIES"])
def test_the_environment_is_read_at_each_setup(store, settings, logged, monkeypatch, name):
    monkeypatch.setenv(name, "nonsense")
    assert MooncakeDistributedStore().setup(settings) == -600
    [line] = logged()
    assert name in line


@pytest.mark.parametrize(("host", "code"), [("127.0.0.1", -1), ("127.0.0.1:0", -600)])
def test_an_unreachable_master(own_master, logged, monkeypatch, host, code):
    monkeypatch.setenv("MC_RPC_TIMEOUT_MS", "100")
    monkeypatch.setenv("MC_STORE_CLIENT_SETUP_RETRIES", "3")
    assert MooncakeDistributedStore().setup(host, "", 0, 0, "tcp", "", own_master.address) == code
    [line] = logged()
    assert own_master.address in line and "mooncake_master" in line


def test_setup_waits_for_a_master_that_starts_late(own_master, start_python):
    child = start_python("print(connect(MASTER).put('key', b'x'))", own_master.address)
    assert "cannot reach the master" in child.stderr.readline()
    own_master.start()
    assert child.communicate()[0] == "0\n"


def test_the_host_names_the_segment(master, stores):
    with reserve_port() as reserved:
        exact = f"127.0.0.2:{reserved.getsockname()[1]}"
        assert stores(host=exact).get_hostname() == exact
    host, port = stores().get_hostname().split(":")
    assert host == "127.0.0.1" and 12300 <= int(port) <= 14300
    assert {exact, f"{host}:{port}"} <= set(master.segments())


def test_tenants_have_separate_keys(stores):
    first, second = stores(), stores(tenant_id="other")
    assert first.put("key", b"first") == second.put("key", b"second") == 0
    assert (first.get("key"), second.get("key")) == (b"first", b"second")


def test_setup_after_close(master, store, settings):
    name = store.get_hostname()
    assert store.close() == store.close() == 0
    assert name not in master.segments()
    assert store.setup(settings) == store.put("key", b"value") == 0
    assert store.get("key") == b"value"


def test_binding_to_a_numa_node_affects_one_thread_and_only_warns(tmp_path, monkeypatch, caplog):
    before = os.sched_getaffinity(0)
    (tmp_path / f"node1/cpu{max(before)}").mkdir(parents=True)
    monkeypatch.setattr("mooncake._numa.NODES", tmp_path)

    def bind(node):
        bind_to_numa_node(node)
        return os.sched_getaffinity(0)

    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(bind, [7, 1])) == [before, {max(before)}]
    assert os.sched_getaffinity(0) == before
    [warning] = caplog.messages
    assert "NUMA node 7" in warning
