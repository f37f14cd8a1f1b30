"""Runs in the Soft-RoCE guest."""

import time
from pathlib import Path

import numpy as np

from mooncake.store import MooncakeDistributedStore
from support import MiB, address

SIZE = 4_000_000


def packets(device):
    time.sleep(0.02)  # The kernel caches the counters for 10 ms.
    return int(Path(f"/sys/class/infiniband/{device}/ports/1/hw_counters/rcvd_pkts").read_text())


def test_put_from_and_get_into_cross_the_wire(master, noise, monkeypatch):
    monkeypatch.setenv("MC_FORCE_RDMA", "1")
    monkeypatch.setenv("MC_MAX_MR_SIZE", "1MB")
    holder, writer, reader = stores = [MooncakeDistributedStore() for _ in range(3)]
    for store, segment, device in (holder, 16 * MiB, "rxe0"), (writer, 0, "rxe1"), (reader, 0, "rxe1"):
        metadata = "http://localhost:8080/metadata"
        assert store.setup("localhost", metadata, segment, 16 * MiB, "rdma", device, master.address) == 0
    source, target = noise(SIZE), np.zeros(SIZE, np.uint8)
    assert writer.register_buffer(address(source), SIZE) == 0
    assert reader.register_buffer(address(target), SIZE) == 0

    before = packets("rxe0")
    assert writer.put_from("key", address(source), SIZE) == 0
    assert packets("rxe0") - before >= SIZE // 4096
    before = packets("rxe1")
    assert reader.get_into("key", address(target), SIZE) == SIZE
    assert packets("rxe1") - before >= SIZE // 4096
    assert np.array_equal(source, target)

    # Memory that was never registered goes through staging.
    assert writer.put("bytes", source[:100_001].tobytes()) == 0
    assert reader.get("bytes") == source[:100_001].tobytes()

    assert writer.unregister_buffer(address(source)) == 0
    assert reader.unregister_buffer(address(target)) == 0
    assert [store.close() for store in stores] == [0, 0, 0]


def test_a_missing_device_is_an_error_that_lists_the_others(master, logged):
    store = MooncakeDistributedStore()
    assert store.setup("localhost", "P2PHANDSHAKE", 0, 0, "rdma", "mlx5_0", master.address) == -1
    [line] = logged()
    assert "rxe0, rxe1, rxe2, rxe3" in line
