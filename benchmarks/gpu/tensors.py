"""Measures puts and gets of PyTorch tensors on a GPU, beside pinned copies and host buffers in the same run.

Each figure is the median of several calls. Every byte is checked, with the clock stopped.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "peer"))

import cluster

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
TOTAL, CALLS = GiB, 7
# Bytes in a slice, and slices in a value.
SHAPES = {"1024 x 1 MiB": (MiB, 1), "32 x 32 MiB": (32 * MiB, 1), "512 x 64 x 32 KiB": (32 * KiB, 64)}


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = call(*arguments)
    torch.cuda.synchronize()
    return TOTAL / (time.perf_counter() - start) / 1e9, result


def pinned_rates() -> tuple[float, float]:
    host, device = torch.zeros(TOTAL, dtype=torch.uint8).pin_memory(), torch.zeros(TOTAL, dtype=torch.uint8).cuda()
    out, back = ([timed(a.copy_, b)[0] for _ in range(CALLS)] for a, b in ((host, device), (device, host)))
    return statistics.median(out), statistics.median(back)


def store_rates(store: Any, source: Any, target: Any, size: int, slices: int) -> tuple[float, float]:
    count = TOTAL // (size * slices)
    sizes, order = [[size] * slices] * count, torch.randperm(count).tolist()
    # Blocks lie in any order, and each has one slice in every layer.
    sources, targets = (
        [[tensor.data_ptr() + (layer * count + block) * size for layer in range(slices)] for block in order]
        for tensor in (source, target)
    )
    puts, gets = [], []
    for call in range(CALLS):
        keys = [f"{call}/{block:078}" for block in range(count)]
        source.copy_(torch.randint(0, 256, (TOTAL,), dtype=torch.uint8, device="cuda"))
        put, stored = timed(store.batch_put_from_multi_buffers, keys, sources, sizes)
        get, read = timed(store.batch_get_into_multi_buffers, keys, targets, sizes)
        if stored != [0] * count or read != [size * slices] * count or not torch.equal(source, target):
            sys.exit(f"wrong bytes or a failure: put gave {set(stored)}, get {set(read)}")
        puts.append(put)
        gets.append(get)
        store.remove_all(force=True)
        time.sleep(0.2)  # Space that was just read stays out of use for a moment.
    return statistics.median(puts), statistics.median(gets)


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {os.cpu_count()} cores; GB/s")
    print("{:38} put {:5.1f}  get {:5.1f}".format("pinned copy of 1 GiB", *pinned_rates()))
    for path, memories in ("shm", ["cuda"]), ("tcp", ["cpu", "cuda"]):
        os.environ["MC_FORCE_TCP"] = str(int(path == "tcp"))
        with cluster.master() as master, cluster.holder(master, 6 * GiB), cluster.client(master) as store:
            buffers = {}
            for memory in memories:
                buffers[memory] = [torch.zeros(TOTAL, dtype=torch.uint8, device=memory) for _ in range(2)]
                for tensor in buffers[memory]:
                    if store.register_buffer(tensor.data_ptr(), TOTAL) != 0:
                        sys.exit("registration failed")
            time.sleep(8)  # A serving pool has long been populated and pinned.
            for name, shape in SHAPES.items():
                for memory, (source, target) in buffers.items():
                    put, get = store_rates(store, source, target, *shape)
                    print(f"{path:4}{memory:5}{name:29} put {put:5.1f}  get {get:5.1f}", flush=True)


if __name__ == "__main__":
    main()
