"""SGLang's HiCache backend, its direct linker and its transfer engine, over its own pools in host memory."""

import subprocess

import pytest
import torch
from sglang.srt.distributed.device_communicators import mooncake_transfer_engine as transfer
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig, PoolName, PoolTransfer
from sglang.srt.mem_cache.memory_pool import DSATokenToKVPool, MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost
from sglang.srt.mem_cache.storage import StorageBackendFactory
from sglang.srt.mem_cache.storage.mooncake_store.mooncake_direct_linker import MooncakeDirectLinker
from sglang.srt.mem_cache.unified_cache.unified_cache_linker import ComponentType
from sglang.srt.runtime_context import get_context, get_parallel

from support import BIN, PATIENCE, MiB, reserve_port, wait_until

PAGE, LAYERS, TOKENS = 64, 12, 1024
KEYS = [f"{page:064x}" for page in range(6)]


@pytest.fixture(autouse=True)
def server_args():
    with (
        get_context().override_server_args(model_path="org/model", device="cpu") as args,
        get_parallel().override(attn_dcp_rank=0),
    ):
        yield args


def device_pool(mla):
    kind, shape = (MLATokenToKVPool, (64, 16)) if mla else (MHATokenToKVPool, (2, 16))
    return kind(TOKENS, PAGE, torch.bfloat16, *shape, LAYERS, "cpu", enable_memory_saver=False)


def tokens_of(pages):
    return torch.cat([torch.arange(page * PAGE, (page + 1) * PAGE) for page in pages])


@pytest.fixture
def settings(master):
    return {"master_server_address": master.address, "local_hostname": "127.0.0.1", "global_segment_size": 0}


@pytest.fixture
def backends(settings):
    made = []

    def make(mla=False, layout="page_first", **extra_config):
        [info] = device_pool(mla).get_device_pool_infos()
        options = {"device_capacity_tokens": TOKENS, "start_layer": 0, "end_layer": LAYERS}
        kind, more = (MLATokenToKVPoolHost, {"target_layer_num": LAYERS}) if mla else (MHATokenToKVPoolHost, {})
        pool = kind(
            info.buffer_info, 2, 0, PAGE, layout, pin_memory=False, allocator_type="mooncake", **options, **more
        )
        config = HiCacheStorageConfig(
            *(0, 1) * 3,
            is_mla_model=mla,
            enable_storage_metrics=False,
            is_page_first_layout=layout == "page_first",
            model_name="org/model",
            extra_config=settings | extra_config,
        )
        made.append(StorageBackendFactory.create_backend("mooncake", config, pool))
        made[-1].register_mem_pool_host(pool)
        return made[-1]

    yield make
    for backend in made:
        backend.store.close()


def check_that_pages_are_shared(writer, reader, scramble):
    scramble(writer.mem_pool_host.kv_buffer)
    sources, sinks = [9, 2, 3, 7], [0, 5, 1, 8, 4, 6]
    assert reader.batch_exists(KEYS) == 0
    assert writer.batch_set_v1(KEYS[:2], tokens_of(sources[:2])) == [True] * 2
    assert writer.batch_set_v1(KEYS[:4], tokens_of(sources)) == [True] * 4
    assert reader.batch_exists(KEYS) == 4
    assert reader.batch_get_v1(KEYS, tokens_of(sinks)) == [True] * 4 + [False] * 2
    for source, sink in zip(sources, sinks[:4], strict=True):
        written = writer.mem_pool_host.get_data_page(source * PAGE).view(torch.uint8)
        assert torch.equal(reader.mem_pool_host.get_data_page(sink * PAGE).view(torch.uint8), written)


@pytest.mark.parametrize(
    ("mla", "layout"),
    [(False, "page_first"), (False, "page_first_direct"), (True, "page_first"), (True, "layer_first")],
)
def test_pages_pass_through_a_holder(backends, holder, scramble, mla, layout):
    check_that_pages_are_shared(backends(mla, layout), backends(mla, layout), scramble)


def test_own_segments_with_groups_and_a_tenant(backends, scramble):
    extra = {"global_segment_size": 32 * MiB, "enable_group_semantics": True, "tenant_id": "one"}
    writer = backends(**extra)
    assert writer._use_group_semantics
    check_that_pages_are_shared(writer, backends(**extra), scramble)
    assert backends().batch_exists(KEYS) == 0


def test_check_server_probe_and_clear(backends, holder, master, scramble):
    backend = backends(check_server=True, master_metrics_port=master.http_port)
    assert backend.use_probe_key
    assert backend.batch_set_v1(KEYS, tokens_of(range(6))) == [True] * 6
    backend.clear()
    assert backend.batch_exists(KEYS) == 0


def test_standalone_storage(backends, master, scramble):
    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
        flags = f"--host=127.0.0.1 --port={port} --master_server_address={master.address} --global_segment_size=32MB"
        with subprocess.Popen([BIN / "mooncake_client", *flags.split()]) as client:
            try:
                wait_until(master.segments, "the client holds a segment")
                extra = {"standalone_storage": True, "client_server_address": f"127.0.0.1:{port}"}
                check_that_pages_are_shared(backends(**extra), backends(**extra), scramble)
            finally:
                client.terminate()


def test_the_store_shares_the_transfer_engine(backends, scramble, monkeypatch):
    monkeypatch.setattr(transfer, "_mooncake_transfer_engine", None)
    engine = transfer.init_mooncake_transfer_engine("127.0.0.1")
    monkeypatch.setattr(engine, "ib_device", "")
    writer = backends(global_segment_size=32 * MiB)
    assert writer.store.get_hostname() == engine.get_session_id()
    monkeypatch.setenv("SGLANG_HICACHE_MOONCAKE_REUSE_TE", "0")
    check_that_pages_are_shared(writer, backends(), scramble)


def test_prefill_writes_to_decode(scramble):
    prefill, decode = (transfer.MooncakeTransferEngine("127.0.0.1") for _ in range(2))
    source, sink = scramble(torch.empty(4, MiB, dtype=torch.uint8)), torch.zeros(4, MiB, dtype=torch.uint8)
    sources, sinks = ([layer.data_ptr() for layer in memory] for memory in (source, sink))
    prefill.batch_register(sources, [MiB] * 4)
    decode.batch_register(sinks, [MiB] * 4)
    peer = decode.get_session_id()
    assert prefill.send_probe(peer) == 0
    assert prefill.batch_transfer_sync(peer, sources[1:], sinks[1:], [MiB] * 3) == 0
    assert prefill.transfer_sync(peer, sources[0], sinks[0], MiB) == 0
    assert torch.equal(sink, source)
    assert decode.batch_deregister(sinks) == 0
    assert prefill.transfer_sync(peer, sources[0], sinks[0], MiB) < 0


@pytest.fixture
def linkers(settings, server_args):
    made = []

    def make(**extra_config):
        pool = DSATokenToKVPool(TOKENS, PAGE, 64, torch.bfloat16, 16, LAYERS, "cpu", 128, False, kv_cache_dim=80)
        allocator = PagedTokenToKVPoolAllocator(TOKENS, PAGE, torch.bfloat16, "cpu", pool, need_sort=False)
        params = CacheInitParams(False, None, allocator, PAGE)
        components = {ComponentType.FULL}
        made.append(
            MooncakeDirectLinker(server_args, params, components=components, extra_config=settings | extra_config)
        )
        layers = [layer.view(torch.uint8).view(len(layer) // PAGE, -1) for layer in pool.kv_buffer]
        return made[-1], [*layers, *pool.index_k_with_scale_buffer]

    yield make
    for linker in made:
        linker.close()
        linker.storage.store.close()


@pytest.mark.parametrize("load_mode", ["layer_wise", "prefetch"])
def test_direct_linker(linkers, holder, scramble, load_mode):
    def pages(numbers):
        return [PoolTransfer(PoolName.KV, device_indices=tokens_of(numbers), keys=KEYS[: len(numbers)])]

    (writer, sources), (reader, sinks) = linkers(), linkers(load_mode=load_mode)
    for layer in sources:
        scramble(layer)
    written = [9, 2, 3, 7]
    assert writer.offload(pages(written))
    assert writer.offload_results.get(timeout=PATIENCE)
    assert reader.lookup("request", pages(range(6))) == [1, 2, 3, 4]

    # The two requests share a prefix, so one batch names its keys twice.
    requests = {"long": [1, 5, 4, 8], "short": [10, 11]}
    if load_mode == "prefetch":
        assert all(reader.prefetch(pages(numbers)).result(PATIENCE) for numbers in requests.values())
    else:
        assert all(reader.load(name, pages(numbers)) for name, numbers in requests.items())
        assert reader.finish_layer_wise_loading(reader.start_layer_wise_loading())
    for source, sink in zip(sources, sinks, strict=True):
        for numbers in requests.values():
            assert torch.equal(sink[numbers], source[written[: len(numbers)]])
