"""NVIDIA Dynamo's router follows the master's events. Its one worker stands in for SGLang, and serves nothing."""

import asyncio
import hashlib
import json
import struct

from dynamo import _core as dynamo

import mooncake
from support import PATIENCE, publishing

PAGE = 16
TOKENS = list(range(10 * PAGE))


def sglang_keys():
    """Returns the two keys of each page."""
    pages, digest = [], b""
    for start in range(0, len(TOKENS), PAGE):
        digest = hashlib.sha256(digest + struct.pack(f"<{PAGE}I", *TOKENS[start : start + PAGE])).digest()
        pages.append([f"{digest.hex()}_0_k", f"{digest.hex()}_0_v"])
    return pages


async def start_router(events):
    runtime = dynamo.DistributedRuntime(asyncio.get_running_loop(), "mem", "tcp", event_plane="zmq")
    endpoint, config = runtime.endpoint("test.worker.generate"), dynamo.ModelRuntimeConfig()
    layout = {"backend": "mooncake", "page_size": PAGE, "tp_size": 1, "pp_size": 1, "kv_events_endpoint": events}
    layout |= dict.fromkeys(("is_mla_model", "is_eagle", "should_split_heads"), False)
    config.total_kv_blocks = 100
    config.set_engine_specific("sglang_hicache_mooncake", json.dumps(layout))
    await dynamo.register_model(
        dynamo.ModelInput.Tensor,
        dynamo.ModelType.TensorBased,
        endpoint,
        "model",
        "model",
        worker_type=dynamo.WorkerType.Aggregated,
        kv_cache_block_size=PAGE,
        runtime_config=config,
        tensor_model_config={"name": "model", "inputs": [], "outputs": []},
    )

    async def generate(_):
        yield {}

    serving = asyncio.ensure_future(endpoint.serve_endpoint(generate))
    settings = dynamo.KvRouterConfig(shared_cache_type="hicache", use_kv_events=False)
    return await asyncio.to_thread(dynamo.KvRouter, endpoint, PAGE, settings), runtime, serving


async def follow(master, store):
    async def sees(pages):
        while (await router.get_overlap_scores(TOKENS))["shared_cache"]["total_hit_blocks"] != pages:
            await asyncio.sleep(0.05)

    pages = sglang_keys()
    store.put_many({key: b"v" for page in pages[:6] for key in page})
    router, runtime, serving = await start_router(master.events)
    await sees(6)
    store.put_many({key: b"v" for page in pages[6:8] for key in page})
    await sees(8)
    master.kill()
    assert master.start() and store.remove(pages[7][1], force=True)
    await sees(7)
    runtime.shutdown()
    await serving


def test_the_router_joins_late_and_outlasts_a_restart(tmp_path):
    with (
        publishing(tmp_path / "m").start() as master,
        mooncake.Store(master.address, segment_size="16MB", host="127.0.0.1") as store,
    ):
        asyncio.run(asyncio.wait_for(follow(master, store), PATIENCE))
