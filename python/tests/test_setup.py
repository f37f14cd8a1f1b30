"""Both forms of setup, and what they refuse."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from mooncake.engine import TransferEngine
from mooncake.store import MooncakeDistributedStore, MooncakeHostMemAllocator, bind_to_numa_node
from support import BIN, MiB, complaints, fetch, reserve_port, wait_until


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
    assert store.setup(config={**settings, "protocl": "tcp"}) == 0
    [line] = logged()
    assert "protocl (did you mean protocol?)" in line
    assert store.close() == 0


def test_a_misspelt_name_is_pointed_out_even_if_setup_fails(settings, logged):
    settings["local_host_name"] = settings.pop("local_hostname")
    assert MooncakeDistributedStore().setup(settings) == -600
    assert "did you mean local_hostname?" in logged()[0]


@pytest.mark.parametrize("size", ["4mb", " 4 MB ", "4MiB", "4.0m", 4 * MiB, 4.0 * MiB, b"4M"], ids=repr)
def test_a_dict_as_people_type_it(master, logged, size):
    store = MooncakeDistributedStore()
    config = {
        "\ufeffmetadata_server": "P2PHANDSHAKE\r\n",
        "local-hostname": " 127.0.0.1",
        "master_server_addr": [master.address, f" {master.address}"],
        "protocol": "TCP",
        "rdma_devices": None,
        "enable_ssd_offload": "false",
        "local_buffer_size": size,
    }
    assert store.setup(config) == 0
    assert logged() == []
    assert (store.put("fits", bytes(4 * MiB)), store.put("does not", bytes(4 * MiB + 1))) == (0, -600)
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
        ({"enable_client_http_server": "maybe"}, -600, "enable_client_http_server"),
        ({"enable_client_http_server": True, "client_http_port": 65536}, -600, "client_http_port"),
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


def test_a_store_shares_an_engine_and_keeps_it_alive(master, stores):
    engine = TransferEngine()
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
    name = f"127.0.0.1:{engine.get_rpc_port()}"
    store = stores(host=name, engine=engine.get_engine())
    del engine
    assert store.get_hostname() == name and store.put("key", b"value") == 0
    assert stores(segment=0).get("key") == b"value"
    with pytest.raises(TypeError, match="get_engine"):
        stores(engine="engine")


def test_a_store_that_shares_an_engine_unmounts_at_exit(master, run_python):
    done = run_python("""
        from mooncake.engine import TransferEngine
        engine = TransferEngine()
        assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
        store = connect(MASTER, engine=engine.get_engine())
        print(store.get_hostname())
    """)
    assert complaints(done.stderr) == [] and done.stdout.strip() not in master.segments()


def test_the_http_server_lasts_as_long_as_its_store(stores, logged):
    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
        first, _ = (stores(enable_client_http_server=True, client_http_port=port) for _ in range(2))
        [line] = logged()
        assert "going on without" in line
        assert "healthy" in fetch(port, "/health")
        first.close()
        with pytest.raises(OSError, match="refused"):
            fetch(port, "/health")


def test_a_dummy_puts_into_the_holder_that_it_is_beside(master, stores, logged):
    other, dummy, allocator = stores(segment=64 * MiB), MooncakeDistributedStore(), MooncakeHostMemAllocator()
    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
        assert dummy.setup_dummy(MiB, MiB, f"127.0.0.1:{port}") == -1
        assert "no mooncake_client answers" in logged()[0]
        flags = ["--host=127.0.0.1", f"--port={port}", f"--master_server_address={master.address}"]
        with subprocess.Popen([BIN / "mooncake_client", *flags, "--global_segment_size=4MB"]) as holder:
            try:
                wait_until(lambda: dummy.setup_dummy(MiB, MiB, f"127.0.0.1:{port}") == 0, "the holder answers")
                pool, keys = allocator.alloc(MiB), list("abcdefgh")
                ctypes.memmove(pool, b"value", 5)
                assert dummy.register_buffer(pool, MiB) == 0
                assert dummy.batch_put_from(keys, [pool] * 8, [5] * 8) == [0] * 8
                assert other.get_batch(keys) == [b"value"] * 8
                [name] = set(master.segments()) - {other.get_hostname()}
                replicas = [r for found in other.batch_get_replica_desc(keys).values() for r in found]
                assert {r.get_memory_descriptor().buffer_descriptor.transport_endpoint for r in replicas} == {name}
                assert (dummy.get_hostname(), dummy.close()) == (name, 0)
                assert [allocator.free(pool), allocator.free(pool)] == [0, -1]
            finally:
                holder.terminate()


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
