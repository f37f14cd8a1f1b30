"""Measures what loads from the store cost a running decode, and what the decode costs them.

Run it with a Python that has vLLM and this project, on a GPU, in an empty folder. The store's `MC_GPU_` variables
apply, so compare runs with different ones. docs/performance.md describes the method.
"""

from __future__ import annotations

import importlib
import os
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cluster
import prompts
from cluster import Store, require
from workload import GiB, KiB, timed

REQUESTS, PROMPT_TOKENS, STEPS, ROUNDS = 32, 512, 128, 3
# A load is 2,048 tokens, in vLLM's layout: each block has a slice in every layer.
BLOCKS, LAYERS, SLICE = 128, 32, 64 * KiB
LOAD_BYTES = BLOCKS * LAYERS * SLICE
# Without CUDA graphs, Python would set the pace of a decode, and hide what the GPU loses.
VLLM = {
    "enforce_eager": False,
    "compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [REQUESTS]},
    "max_num_seqs": REQUESTS,
    "gpu_memory_utilization": 0.4,
}


class Loader:
    """Stores one prefix from GPU memory, and gets it back again and again."""

    def __init__(self, store: Store) -> None:
        self._torch = torch = importlib.import_module("torch")
        self._store, self._keys = store, [f"block{block}" for block in range(BLOCKS)]
        self._source = torch.randint(0, 256, (LAYERS, BLOCKS, SLICE), dtype=torch.uint8, device="cuda")
        self._target = self._source.clone()
        torch.cuda.synchronize()
        require(store.register_buffer(self._target.data_ptr(), LOAD_BYTES) == 0, "registration failed")
        self._slices = [[layer[block].data_ptr() for layer in self._target] for block in range(BLOCKS)]
        self._sizes = [[SLICE] * LAYERS] * BLOCKS
        require(not any(store.batch_put_from_multi_buffers(self._keys, self._slices, self._sizes)), "a put failed")

    def load_until(self, over: threading.Event) -> list[float]:
        """Returns the seconds of each load."""
        times = []
        while not over.is_set():
            seconds, sizes = timed(self._store.batch_get_into_multi_buffers, self._keys, self._slices, self._sizes)
            require(set(sizes) == {LAYERS * SLICE}, f"a get gave {set(sizes)}")
            times.append(seconds)
        return times

    def erase(self) -> None:
        self._target.zero_()
        self._torch.cuda.synchronize()

    def check(self) -> None:
        require(self._torch.equal(self._source, self._target), "a get gave wrong bytes")


def decode(engine: prompts.Engine) -> float:
    """Returns the seconds that all requests take for their steps. After the first call their prompts are cached."""
    sampling = importlib.import_module("vllm").SamplingParams(
        max_tokens=STEPS, temperature=0, ignore_eos=True, detokenize=False
    )
    tokens = [random.Random(i).choices(range(1000, 30000), k=PROMPT_TOKENS) + prompts.TAIL for i in range(REQUESTS)]
    start = time.perf_counter()
    engine.generate([{"prompt_token_ids": prompt} for prompt in tokens], sampling, use_tqdm=False)
    return time.perf_counter() - start


def one_round(engine: prompts.Engine, loader: Loader) -> dict[str, float]:
    over = threading.Event()
    threading.Timer(0.2, over.set).start()
    loads_alone, decode_alone = loader.load_until(over), decode(engine)
    over.clear()
    loader.erase()
    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(loader.load_until, over)
        try:
            decode_beside = decode(engine)
        finally:
            over.set()
        loads_beside = loading.result()
    loader.check()
    return {
        "A step alone": decode_alone / STEPS,
        "A step beside loads": decode_beside / STEPS,
        "Decode lost for each GB loaded": (decode_beside - decode_alone) / (len(loads_beside) * LOAD_BYTES / 1e9),
        "A load alone": statistics.median(loads_alone),
        "A load beside the decode": statistics.median(loads_beside),
    }


def report(engine: prompts.Engine, loader: Loader) -> None:
    rounds = [one_round(engine, loader) for _ in range(ROUNDS)]
    for name in rounds[0]:
        print(f"{name:32} {1e3 * statistics.median(one[name] for one in rounds):6.2f} ms", flush=True)


def main() -> None:
    with cluster.master() as master, cluster.holder(master, GiB), cluster.client(master) as store:
        engine = prompts.start_engine(prompts.Options("8b", [PROMPT_TOKENS + STEPS], ROUNDS, VLLM), with_store=False)
        loader = Loader(store)
        decode(engine)  # Meanwhile the segment is pinned.
        report(engine, loader)


if __name__ == "__main__":
    main()
    os._exit(0)  # vLLM's threads are still running.
