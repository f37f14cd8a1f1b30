"""The calls that SGLang, vLLM and LMCache make on a store, without them. engines/ drives their own code."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mooncake.store import MooncakeDistributedStore, MooncakeHostMemAllocator, ObjectDataType, ReplicateConfig
from support import KiB, MiB, address

PAGES, LAYERS, SLICE = 16, 8, 2 * KiB
KEYS = [f"org-model@{page:064x}" for page in range(PAGES)]


def by_page(layers):
    """Gives the addresses and sizes of each page's slices, in a cache of shape (layer, page, byte)."""
    return [[address(page) for page in layers[:, index]] for index in range(PAGES)], [[SLICE] * len(layers)] * PAGES


def test_features_that_engines_probe_for_are_absent(store):
    assert not hasattr(MooncakeDistributedStore, "set_request_context")
    assert "enable_egm_store_pool" not in store.setup.__doc__


def test_sglang_is_told_that_it_cannot_lend_gpu_memory(store):
    with pytest.raises(TypeError, match=r"not offered.*hbm_segment_size"):
        store.mount_segment(1 << 40, 16 * MiB, "rdma", "cuda:0")


def test_sglang_backs_up_a_host_pool(pair, noise):
    writer, reader = pair
    pool = MooncakeHostMemAllocator().alloc(2 * PAGES * SLICE)
    source, sink = np.frombuffer((ctypes.c_byte * (2 * PAGES * SLICE)).from_address(pool), np.uint8).reshape(
        2, PAGES, -1
    )
    source[:] = noise(source.shape)
    assert writer.register_buffer(pool, 2 * PAGES * SLICE) == 0
    assert writer.put("warmup", bytes(4 * KiB)) == 0
    assert (writer.is_exist("warmup"), writer.get("warmup")) == (1, bytes(4 * KiB))

    config = ReplicateConfig()
    config.group_ids = [f"sglang-hicache:{page // 2}" for page in range(10)]
    config.session_ids = ["conversation"] * 9
    assert writer.batch_put_from(KEYS[:10], [pool] * 10, [SLICE] * 10, config) == [-600] * 10
    config.session_ids = ["conversation"] * 9 + ["another"]
    with pytest.warns(UserWarning, match="session_ids that differ"):
        assert writer.batch_put_from([f"other{i}" for i in range(10)], [pool] * 10, [1] * 10, config) == [0] * 10
    config.session_ids = ["conversation"] * 10
    assert writer.batch_put_from(KEYS[:10], [address(page) for page in source[:10]], [SLICE] * 10, config) == [0] * 10
    assert reader.batch_is_exist(KEYS) == [1] * 10 + [0] * 6
    assert reader.batch_get_into(KEYS, [address(page) for page in sink], [SLICE] * PAGES) == [SLICE] * 10 + [-704] * 6
    assert np.array_equal(sink[:10], source[:10])
    assert writer.unregister_buffer(pool) == 0


def test_sglang_loads_layers_from_several_threads(pair, noise):
    writer, reader = pair
    source, sink = noise((LAYERS, PAGES, SLICE)), np.zeros((LAYERS, PAGES, SLICE), np.uint8)
    assert writer.batch_put_from_multi_buffers(KEYS, *by_page(source), ReplicateConfig()) == [0] * PAGES
    # Two requests that share a prefix name its keys twice, and a session is renewed by starting it again.
    keys = KEYS[: PAGES // 2] * 2
    for _ in range(2):
        assert reader.batch_get_session_start(keys) == [0] * PAGES

    def load(layer):
        return reader.batch_get_into_multi_buffer_ranges(
            keys, *by_page(sink[layer : layer + 1]), [[layer * SLICE]] * PAGES
        )

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(load, range(LAYERS))) == [[SLICE] * PAGES] * LAYERS
    assert reader.batch_get_session_end(keys) == 0
    assert np.array_equal(sink, np.tile(source[:, : PAGES // 2], (1, 2, 1)))


def test_vllm_saves_and_loads_blocks(master, stores, noise):
    holder, worker = stores(), MooncakeDistributedStore()
    assert worker.setup("127.0.0.1", "", 0, 4 << 30, "rdma", "", master.address) == 0
    cache = noise((LAYERS, PAGES, SLICE))
    computed = cache.copy()
    assert worker.register_buffer(address(cache), cache.nbytes) == 0
    config = ReplicateConfig()
    config.preferred_segment, config.data_type = holder.get_hostname(), ObjectDataType.TENSOR
    assert worker.batch_put_from_multi_buffers(KEYS, *by_page(cache), config) == [0] * PAGES

    # Sleep mode drops the pages, and brings new ones at the same addresses.
    assert worker.unregister_buffer(address(cache)) == 0
    cache[:] = 0
    assert worker.register_buffer(address(cache), cache.nbytes) == 0
    replica = worker.batch_get_replica_desc(KEYS).get(KEYS[0])[0]
    assert (replica.is_memory_replica(), replica.is_disk_replica(), replica.is_local_disk_replica()) == (
        True,
        False,
        False,
    )
    assert worker.batch_get_into_multi_buffers(KEYS, *by_page(cache)) == [LAYERS * SLICE] * PAGES
    assert np.array_equal(cache, computed)
    assert worker.remove_all(force=True) == PAGES
    assert worker.close() == 0


def test_vllm_leases_only_what_it_will_load(store):
    assert store.put_batch(KEYS[:2], [b"block"] * 2) == 0
    assert store.batch_probe_key(KEYS[:3]) == [1, 1, 0]
    assert store.batch_is_exist(KEYS[:1]) == [1]
    assert [store.remove(key) for key in KEYS[:2]] == [-706, 0]


def test_lmcache_stores_chunks_with_and_without_metadata(master, noise):
    store = MooncakeDistributedStore()
    settings = {"local_hostname": "127.0.0.1", "metadata_server": "P2PHANDSHAKE", "protocol": "tcp", "device_name": ""}
    sizes = {"global_segment_size": str(16 * MiB), "local_buffer_size": str(1 << 30)}
    assert store.setup({**settings, **sizes, "master_server_address": master.address}) == 0
    config = ReplicateConfig()
    config.replica_num, config.preferred_segment = 1, store.get_hostname()
    chunk, sink = noise(3 * KiB), np.zeros(4 * KiB, np.uint8)

    # The count of bytes read gives a partial chunk its shape.
    assert store.put_from("bare", address(chunk), chunk.nbytes, config) == 0
    assert store.batch_get_into(["bare"], [address(sink)], [sink.nbytes]) == [chunk.nbytes]
    assert np.array_equal(sink[: chunk.nbytes], chunk)

    assert store.put_parts("described", b"header", memoryview(chunk)) == 0
    found, missing = store.batch_get_buffer(["described", "missing"])
    assert (bytes(memoryview(found)), missing) == (b"header" + chunk.tobytes(), None)
    # LMCache reads these as booleans.
    assert (store.is_exist("described"), store.is_exist("missing")) == (1, 0)
    assert store.close() == 0
