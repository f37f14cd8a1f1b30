"""One side's run on one path: `workload.py PATH|version RESULT_FILE`.

compare.py runs this with each side's Python. Nothing here knows which side it is.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import importlib.metadata
import json
import mmap
import platform
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cluster
from cluster import Store, require

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
POOL = 4 * GiB
# Each call takes its values this much further into the source, so no two calls put the same.
STRIDE = 4 * KiB


class Shape(NamedTuple):
    """The calls of one row."""

    slice_bytes: int
    slices: int
    batch: int
    calls: int

    @property
    def call_bytes(self) -> int:
        return self.slice_bytes * self.slices * self.batch

    def arguments(self, base: int) -> tuple[Any, Any]:
        """Returns pointers and sizes: slice 0 of every key, then slice 1, as layers lie."""
        size, slices, batch, _ = self
        if slices == 1:
            return [base + i * size for i in range(batch)], [size] * batch
        pointers = [[base + (s * batch + i) * size for s in range(slices)] for i in range(batch)]
        return pointers, [[size] * slices] * batch


SHAPES = {
    "4MB x1": Shape(4_000_000, 1, 1, 128),
    "1MiB x32": Shape(MiB, 1, 32, 24),
    "64KiB x128": Shape(64 * KiB, 1, 128, 64),
    "64x32KiB x8": Shape(32 * KiB, 64, 8, 32),
    "4KiB x128": Shape(4 * KiB, 1, 128, 200),
    "4KiB x1": Shape(4 * KiB, 1, 1, 3000),
}
EXIST_KEYS, EXIST_CALLS, EXIST_SHAPE = 1024, 50, "4KiB x128"
EXIST_ROW = f"exist x{EXIST_KEYS}"

memcmp = ctypes.CDLL(None).memcmp
memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def amount_per_call(row: str) -> tuple[float, str]:
    """Returns what to divide by a row's seconds for its rate, and that rate's unit."""
    if row == EXIST_ROW:
        return EXIST_KEYS / 1e6, "M keys/s"
    return SHAPES[row.partition(" ")[2]].call_bytes / 1e9, "GB/s"


class Buffer:
    """Page-aligned memory whose pages have been touched. A dummy client's must come from the wheel's allocator."""

    def __init__(self, contents: bytes, *, dummy: bool = False) -> None:
        self.size = len(contents)
        if dummy:
            self._memory = importlib.import_module("mooncake.store").MooncakeHostMemAllocator()
            self.address: int = self._memory.alloc(self.size)
        else:
            self._memory = mmap.mmap(-1, self.size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        ctypes.memmove(self.address, contents, self.size)


def key(*parts: object) -> str:
    """Returns a key of the length and look that engines use."""
    return "model@tp_rank:0@" + hashlib.sha256(repr(parts).encode()).hexdigest()


def timed(call: Callable[..., Any], *arguments: object) -> tuple[float, list[int]]:
    start = time.perf_counter()
    codes = call(*arguments)
    return time.perf_counter() - start, list(codes)


def singly(call: Callable[[str, int, int], int]) -> Callable[..., list[int]]:
    return lambda keys, pointers, sizes: [call(keys[0], pointers[0], sizes[0])]


def move(writer: Store, reader: Store, source: int, target: int, name: str) -> dict[str, float]:
    """Returns the mean seconds per put and per get, over all calls but the first."""
    shape = SHAPES[name]
    if shape.batch == 1:
        put, get = singly(writer.put_from), singly(reader.get_into)
    elif shape.slices == 1:
        put, get = writer.batch_put_from, reader.batch_get_into
    else:
        put, get = writer.batch_put_from_multi_buffers, reader.batch_get_into_multi_buffers
    batches = [[key(name, call, i) for i in range(shape.batch)] for call in range(shape.calls + 1)]
    sizes = [shape.slice_bytes * shape.slices] * shape.batch

    puts, gets = [], []
    for call, keys in enumerate(batches):
        seconds, codes = timed(put, keys, *shape.arguments(source + call * STRIDE))
        require(codes == [0] * shape.batch, f"{name}: put gave {set(codes)}")
        puts.append(seconds)
    for call, keys in enumerate(batches):
        seconds, codes = timed(get, keys, *shape.arguments(target))
        require(codes == sizes, f"{name}: get gave {set(codes)}")
        difference = memcmp(target, source + call * STRIDE, shape.call_bytes)
        require(difference == 0, f"{name}: get gave wrong bytes")
        gets.append(seconds)
    return {f"put {name}": statistics.fmean(puts[1:]), f"get {name}": statistics.fmean(gets[1:])}


def look_up(reader: Store) -> dict[str, float]:
    """Times batches whose first half exists."""
    shape, half = SHAPES[EXIST_SHAPE], EXIST_KEYS // 2
    stored = [key(EXIST_SHAPE, call, i) for call in range(shape.calls) for i in range(shape.batch)]
    times = []
    for call in range(EXIST_CALLS):
        keys = stored[call * half :][:half] + [key("absent", call, i) for i in range(half)]
        seconds, found = timed(reader.batch_is_exist, keys)
        require(found == [1] * half + [0] * half, "batch_is_exist gave wrong answers")
        times.append(seconds)
    return {EXIST_ROW: statistics.fmean(times)}


def warm_up(writer: Store, source: int) -> None:
    """Touches the pool's pages: a serving pool is long past its first faults."""
    for i in range(100):
        code = writer.put_from(f"warm{i}", source, 32 * MiB)
        require(code == 0, f"a warm-up put gave {code}")
    require(writer.remove_all(True) == 100, "remove_all missed some of the warm-up's keys")
    time.sleep(1)


def loopback_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(x.split(":")[1].split()[0]) for x in lines if x.lstrip().startswith("lo:"))


def measure(path: str) -> dict[str, float]:
    """Returns the seconds per call of every row."""
    contents = random.Random(1).randbytes(64 * MiB), bytes(64 * MiB)
    source, target = (Buffer(each, dummy=path == "dummy") for each in contents)
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(cluster.master())
        if path == "own":
            writer = reader = stack.enter_context(cluster.client(address, segment=POOL))
        elif path == "dummy":
            writer = reader = stack.enter_context(cluster.dummy_client(address, POOL, source.size + target.size))
        else:
            stack.enter_context(cluster.holder(address, POOL))
            writer = stack.enter_context(cluster.client(address))
            reader = stack.enter_context(cluster.client(address))
        for store, buffer in ((writer, source), (reader, target)):
            code = store.register_buffer(buffer.address, buffer.size)
            require(code == 0, f"register_buffer gave {code}")
        warm_up(writer, source.address)

        before = loopback_bytes()
        rows: dict[str, float] = {}
        for name in SHAPES:
            rows |= move(writer, reader, source.address, target.address, name)
        moved = 2 * sum(shape.call_bytes * shape.calls for shape in SHAPES.values())
        require(
            path != "tcp" or loopback_bytes() - before >= moved,
            "MC_FORCE_TCP is set, yet data went around the socket",
        )
        return rows | look_up(reader)


def version() -> str:
    """Names the wheel that provides `mooncake`."""
    names = set(importlib.metadata.packages_distributions().get("mooncake", ()))
    require(len(names) == 1, f"`mooncake` comes from {names or 'no wheel'}; install exactly one")
    name = names.pop()
    return f"{name} {importlib.metadata.version(name)} on Python {platform.python_version()}"


if __name__ == "__main__":
    _, what, result = sys.argv
    Path(result).write_text(version() if what == "version" else json.dumps(measure(what)))
