#!/usr/bin/env python3
"""Has several ranks, each a process, use the store at once, and prints their rate, tail and processor time.

The paths are `tcp` and `host`, as in compare.py. docs/performance.md describes the method.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import importlib
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import cluster
import compare
import workload
from cluster import Store, require
from workload import EXIST_KEYS, EXIST_ROW, EXIST_SHAPE, MiB

PATHS = ("tcp", "host")
SHAPES = {name: workload.SHAPES[name] for name in ("1MiB x32", "64x32KiB x8", "64KiB x128", EXIST_SHAPE)}
CALL_BYTES = max(shape.call_bytes for shape in SHAPES.values())
MOST_CALLS = 100
# The pool holds this many passes of all ranks.
POOL_PASSES = 4
# The space of values that were just read stays out of use for half a second.
REST_SECONDS = 0.6


class Plan(NamedTuple):
    ranks: int
    masters: int
    memory: str
    pass_bytes: int
    passes: int


class Pass(NamedTuple):
    """What all ranks did in one pass, or in several."""

    wall_seconds: float
    processor_seconds: float
    keys: int
    call_seconds: list[float]


class HostMemory:
    def __init__(self) -> None:
        self._buffers = [workload.Buffer(bytes(CALL_BYTES)) for _ in range(2)]
        self.source, self.target = (buffer.address for buffer in self._buffers)

    def renew(self) -> None:
        ctypes.memmove(self.source, os.urandom(MiB + 1) * (CALL_BYTES // MiB), CALL_BYTES)

    def arrived(self, size: int) -> bool:
        return bool(workload.memcmp(self.source, self.target, size) == 0)


class GpuMemory:
    def __init__(self) -> None:
        self._torch = torch = importlib.import_module("torch")
        self._tensors = [torch.zeros(CALL_BYTES, dtype=torch.uint8, device="cuda") for _ in range(2)]
        self.source, self.target = (tensor.data_ptr() for tensor in self._tensors)

    def renew(self) -> None:
        self._tensors[0].random_(0, 256)
        self._torch.cuda.synchronize()

    def arrived(self, size: int) -> bool:
        return bool(self._torch.equal(*(tensor[:size] for tensor in self._tensors)))


def make_calls(store: Store, memory: HostMemory | GpuMemory, verb: str, name: str, batches: list[list[str]]) -> None:
    """Is a rank's part of one pass. It prepares, calls, and checks, and each step begins when all ranks can."""
    shape = SHAPES[name]
    base, size = memory.source if verb == "put" else memory.target, shape.slice_bytes
    pointers = [[base + (s * shape.batch + i) * size for s in range(shape.slices)] for i in range(shape.batch)]
    arguments: list[Any] = [pointers, [[size] * shape.slices] * shape.batch]
    if verb == "put":
        call, want = store.batch_put_from_multi_buffers, 0
        memory.renew()
    elif verb == "get":
        call, want = store.batch_get_into_multi_buffers, size * shape.slices
    else:
        call, want, arguments = store.batch_is_exist, 1, []
        stored = [key for keys in batches for key in keys]
        batches = [stored[i - EXIST_KEYS : i] for i in range(EXIST_KEYS, len(stored) + 1, EXIST_KEYS)] * 8
    cluster.answer("ready")
    sys.stdin.readline()
    outcomes = [workload.timed(call, keys, *arguments) for keys in batches]
    cluster.answer([sum(map(len, batches)), [seconds for seconds, _ in outcomes]])
    sys.stdin.readline()
    codes = {code for _, results in outcomes for code in results}
    require(codes == {want}, f"{verb} {name} gave {codes}")
    require(verb != "get" or memory.arrived(shape.call_bytes), f"get {name} gave wrong bytes")
    cluster.answer("right")


def be_rank(address: str, number: int, plan: Plan) -> None:
    memory = GpuMemory() if plan.memory == "gpu" else HostMemory()
    with cluster.client(address, local_buffer=16 * MiB) as store:
        for base in memory.source, memory.target:
            code = store.register_buffer(base, CALL_BYTES)
            require(code == 0, f"register_buffer gave {code}")
        for order in sys.stdin:
            verb, name, turn = json.loads(order)
            shape = SHAPES[name]
            calls = range(min(MOST_CALLS, plan.pass_bytes // shape.call_bytes))
            batches = [[workload.key(number, name, turn, call, i) for i in range(shape.batch)] for call in calls]
            make_calls(store, memory, verb, name, batches)


def run_pass(ranks: list[cluster.Helper], pids: list[int], order: tuple[str, str, int]) -> Pass:
    def ask(what: object) -> list[Any]:
        for rank in ranks:
            rank.tell(what)
        return [rank.hear() for rank in ranks]

    ask(order)
    before, start = cluster.processor_seconds(pids), time.perf_counter()
    answers = ask("start")
    wall, processor = time.perf_counter() - start, cluster.processor_seconds(pids) - before
    ask("check")
    return Pass(wall, processor, sum(keys for keys, _ in answers), [call for _, calls in answers for call in calls])


def sum_up(name: str, passes: list[Pass]) -> dict[str, Any]:
    """Counts small values by the key, and others by the byte."""
    keys, shape = sum(one.keys for one in passes), SHAPES[name]
    unit, amount = (
        ("M keys", keys / 1e6) if name == EXIST_SHAPE else ("GB", keys * shape.call_bytes / shape.batch / 1e9)
    )
    calls = sorted(call for one in passes for call in one.call_seconds)
    return {
        "unit": unit,
        "rate": amount / sum(one.wall_seconds for one in passes),
        "cost": sum(one.processor_seconds for one in passes) / amount,
        "p99_ms": 1e3 * calls[len(calls) * 99 // 100],
    }


def measure(plan: Plan) -> dict[str, dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}
    with contextlib.ExitStack() as stack:
        address, masters = stack.enter_context(cluster.masters(plan.masters))
        holder = stack.enter_context(cluster.holder(address, POOL_PASSES * plan.ranks * plan.pass_bytes))
        admin = stack.enter_context(cluster.client(address))
        helpers = (cluster.Helper(__file__, "--be-rank", address, i, json.dumps(plan)) for i in range(plan.ranks))
        ranks = [stack.enter_context(helper) for helper in helpers]
        pids = [*masters, holder, *(rank.pid for rank in ranks)]
        for name in SHAPES:
            verbs = ("put", "get", "exist") if name == EXIST_SHAPE else ("put", "get")
            turns = []
            # The turns below 0 do not count. Those of the first shape touch the pool's pages.
            for turn in range(-1 if rows else -POOL_PASSES, plan.passes):
                turns.append({verb: run_pass(ranks, pids, (verb, name, turn)) for verb in verbs})
                admin.remove_all(True)
                time.sleep(REST_SECONDS)
            for verb in verbs:
                row = EXIST_ROW if verb == "exist" else f"{verb} {name}"
                rows[row] = sum_up(name, [done[verb] for done in turns[-plan.passes :]])
    return rows


def table(figures: dict[str, dict[str, Any]]) -> list[str]:
    lines = [
        "| Path | Call | Side | Unit | Units a second | Processor seconds a unit | 99th percentile, ms |",
        "|---|---|---|---|--:|--:|--:|",
    ]
    for path, sides in figures.items():
        for row in sides["Ours"]:
            for side, rows in sides.items():
                cells = "{unit} | {rate:.3f} | {cost:.3f} | {p99_ms:.1f}".format_map(rows[row])
                lines.append(f"| {path} | {row} | {side} | {cells} |")
    return lines


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    compare.add_sides(parser, peer_is_optional=True)
    parser.add_argument("--ranks", type=compare.positive, default=8, help="default: %(default)s")
    parser.add_argument("--masters", type=compare.positive, default=1, help="of our side; Mooncake always has one")
    parser.add_argument("--paths", default=",".join(PATHS), help="default: %(default)s")
    parser.add_argument("--memory", choices=["host", "gpu"], default="host", help="gpu needs torch on each side")
    parser.add_argument("--pass-mib", type=int, default=256, help="what a rank moves in a pass; default: %(default)s")
    parser.add_argument("--passes", type=compare.positive, default=4, help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    options.paths = options.paths.replace(",", " ").split()
    if not options.paths or not set(options.paths) <= set(PATHS):
        parser.error(f"--paths takes a list of {', '.join(PATHS)}")
    if options.pass_mib * MiB < CALL_BYTES:
        parser.error(f"--pass-mib must be {CALL_BYTES // MiB} or more")
    return options


def main() -> None:
    options = parse_arguments()
    # As an exception, SIGTERM unwinds through the code that stops the children.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    plan = Plan(options.ranks, options.masters, options.memory, options.pass_mib * MiB, options.passes)
    sides = {"Ours": (options.ours, plan), "Mooncake": (options.peer, plan._replace(masters=1))}
    figures = {
        path: {
            side: json.loads(compare.run_workload(venv, path, "--measure", json.dumps(its_plan), script=__file__))
            for side, (venv, its_plan) in sides.items()
            if venv
        }
        for path in options.paths
    }
    print(f"{plan.ranks} ranks, {plan.memory} memory; {compare.describe_machine()}.", "", *table(figures), sep="\n")
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--be-rank", master, rank_number, encoded]:
            be_rank(master, int(rank_number), Plan(*json.loads(encoded)))
        case [_, result, "--measure", encoded]:
            Path(result).write_text(json.dumps(measure(Plan(*json.loads(encoded)))))
        case _:
            try:
                main()
            except KeyboardInterrupt:
                sys.exit("interrupted")
