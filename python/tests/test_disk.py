"""The disk tier, through each kind of read call."""

import ctypes
import os

import pytest

from mooncake.store import MooncakeDistributedStore

SIZE = 300_000


@pytest.fixture
def settings(own_master):
    own_master.command.append("--offload_wait=1h")  # A loaded machine must not pass for a slow disk.
    master = own_master.start()
    return {"local_hostname": "127.0.0.1", "metadata_server": "", "master_server_addr": master.address}


def test_every_read_call_finds_a_value_on_disk(settings, tmp_path):
    store = MooncakeDistributedStore()
    disk = {"global_segment_size": "2MB", "enable_ssd_offload": "true", "ssd_offload_path": str(tmp_path)}
    assert store.setup({**settings, **disk}) == 0
    values = {f"disk {i}": os.urandom(SIZE) for i in range(30)}
    assert [store.put(key, value) for key, value in values.items()] == [0] * len(values)
    assert store.batch_probe_key([*values, "absent"]) == [1] * len(values) + [0]
    replicas = store.batch_get_replica_desc(list(values))
    a, b, c, d, e, *_ = (key for key in values if replicas[key][0].is_local_disk_replica())
    assert not replicas[a][0].is_memory_replica()

    buffer = ctypes.create_string_buffer(SIZE)
    at = ctypes.addressof(buffer)
    assert store.get(a) == values[a]
    assert bytes(store.get_buffer(b)) == values[b]
    assert store.batch_get_into_multi_buffers([c], [[at, at + 5]], [[5, SIZE - 5]]) == [SIZE]
    assert buffer.raw == values[c]
    assert store.batch_get_session_start([d]) == [0]
    assert store.batch_get_into_multi_buffer_ranges([d], [[at]], [[100]], [[200_000]]) == [100]
    assert buffer.raw[:100] == values[d][200_000:200_100]
    assert store.register_buffer(at, SIZE) == 0
    assert store.get_into_ranges([at], [[e]], [[[0]]], [[[7]]], [[[50]]]) == [[[50]]]
    assert buffer.raw[:50] == values[e][7:57]
    assert store.close() == 0


def test_a_disk_tier_without_a_folder_is_refused(settings, logged, monkeypatch):
    monkeypatch.delenv("MOONCAKE_OFFLOAD_FILE_STORAGE_PATH", raising=False)
    config = {**settings, "global_segment_size": "2MB", "enable_ssd_offload": True}
    assert MooncakeDistributedStore().setup(config) == -600
    assert "ssd_offload_path" in logged()[0]
