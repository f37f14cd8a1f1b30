"""The lookups that Mooncake 0.3.14 added, and the awaitable calls."""

import asyncio

import numpy as np
import pytest

import mooncake.store
from mooncake.async_store import MooncakeDistributedStoreAsync
from mooncake.store import ExistOptions, ObjectDataType
from support import address


@pytest.mark.parametrize(
    ("present", "size", "leased"), [("1101", 1, [3]), ("111101", 2, [2, 3]), ("001111", 2, [4, 5]), ("0110", 2, [])]
)
def test_a_probe_leases_only_the_last_whole_group(store, present, size, leased):
    keys, expected = [f"{present}-{at}" for at in range(len(present))], list(map(int, present))
    assert not any(store.put(key, b"v") for key, put in zip(keys, expected, strict=True) if put)
    assert [store.probe_key(key) for key in keys] == store.batch_probe_key(keys) == expected
    assert store.batch_probe_key(keys, "LastHitOnly", size) == expected
    assert [at for at, code in enumerate(store.batch_remove(keys)) if code == -706] == leased


def test_a_bad_probe_is_refused(store):
    assert store.batch_probe_key(list("abc"), "LastHitOnly", 2) == [-600] * 3
    assert store.batch_probe_key(["a"], "LastHitOnly", 0) == [-600]
    with pytest.raises(ValueError, match="LastHitOnly"):
        store.batch_probe_key(["a"], "last")


def test_checks_take_options(store):
    options = ExistOptions()
    assert store.put("k", b"v") == 0 and store.is_exist("k", options) == 1
    options.prefetch_to_memory = True
    with pytest.warns(UserWarning, match="no effect"):
        assert store.batch_is_exist(["k", "z"], options=options) == [1, 0]
    assert mooncake.store.KVCACHE is ObjectDataType.KVCACHE


def test_ranges_from_a_snapshot(store):
    sink = np.zeros(4, np.uint8)
    assert store.put("r", b"abcdef") == store.register_buffer(address(sink), 4) == 0
    snapshot = store.prepare_get_into_ranges_snapshot(["r"])
    assert store.remove("r") == -706
    assert store.get_into_ranges_from_snapshot(snapshot, [address(sink)], [["r"]], [[[1]]], [[[2]]], [[[3]]]) == [[[3]]]
    assert sink.tobytes() == b"\0cde"


def test_each_call_can_be_awaited(store, master):
    async def use(own):
        assert await own.async_setup("127.0.0.1", "P2PHANDSHAKE", 0, 1024, "tcp", "", master.address) == 0
        return await own.async_put("k", b"v"), await own.async_get("k"), await own.async_close()

    assert asyncio.run(use(MooncakeDistributedStoreAsync())) == (0, b"v", 0)
    assert not hasattr(MooncakeDistributedStoreAsync(), "async_nonsense")
