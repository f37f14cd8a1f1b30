#!/usr/bin/env python3
"""Has a fleet of members join at once, each with a segment, and prints what that costs and what the idle fleet costs.

docs/performance.md describes the method.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import math
import os
import resource
import signal
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cluster
import compare
from cluster import Store, require
from workload import MiB

OLD_KEYS = [f"old{i}" for i in range(200)]
VALUE = bytes(2000)
WORK_PAUSE_SECONDS = 0.005
NEWCOMERS = 9


class Plan(NamedTuple):
    members: int
    masters: int
    processes: int
    # The working client goes on for twice this long after the joins, and the idle fleet is then watched for this long.
    idle_seconds: float


def be_members(address: str, count: int) -> None:
    """Joins `count` stores at once when it is told to, and keeps them."""
    stores, codes = [cluster.new_store() for _ in range(count)], []

    def join(store: Store) -> None:
        codes.append(cluster.join(store, address, 16 * MiB, MiB))

    threads = [threading.Thread(target=join, args=[store]) for store in stores]
    cluster.answer("ready")
    sys.stdin.readline()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    cluster.answer(count - codes.count(0))
    sys.stdin.read()


def work(store: Store, stop: threading.Event) -> list[float]:
    """Puts and gets until it is stopped, and returns the times at which both succeeded."""
    successes = []
    while not stop.wait(WORK_PAUSE_SECONDS):
        key = f"new{time.monotonic()}"
        if store.put(key, VALUE) == 0 and store.get(key) == VALUE:
            successes.append(time.monotonic())
    return successes


def first_calls(address: str, pause: float) -> dict[str, float]:
    """Times the first put of clients that have just joined, and the first get of others.

    A fleet may leave no room for them, as when it has used up the machine's ports. That is a result too.
    """
    puts, gets = [], []
    for key in (f"first{i}" for i in range(NEWCOMERS)):
        with (
            contextlib.suppress(cluster.JoinError),
            cluster.client(address) as writer,
            cluster.client(address) as reader,
        ):
            time.sleep(pause)
            start, code = time.perf_counter(), writer.put(key, VALUE)
            middle, value = time.perf_counter(), reader.get(key)
            end = time.perf_counter()
            require(value in (VALUE, b""), "a first get gave other bytes")
            if code == 0 and value:
                puts.append(middle - start)
                gets.append(end - middle)
    return {
        "Newcomers that failed": NEWCOMERS - len(puts),
        "A newcomer's first put, in ms": 1e3 * statistics.median(puts or [math.nan]),
        "A newcomer's first get, in ms": 1e3 * statistics.median(gets or [math.nan]),
    }


def tcp_sockets() -> int:
    """Counts those of all the benchmark's processes, so both ends of each connection."""
    count = 0
    for pid in cluster.family(os.getpid()):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):  # It is no socket, or has just been closed.
                count += b"TCP" in os.getxattr(descriptor, "system.sockprotoname")  # Go listens with MPTCP.
    return count


def cores_used(seconds: float, *groups: list[int]) -> list[float]:
    def spent() -> list[float]:
        return [cluster.processor_seconds(pids) for pids in groups]

    before = spent()
    time.sleep(seconds)
    return [(end - start) / seconds for start, end in zip(before, spent(), strict=True)]


def measure(plan: Plan) -> dict[str, float]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        address, masters = stack.enter_context(cluster.masters(plan.masters))
        stack.enter_context(cluster.holder(address, 64 * MiB))
        store = stack.enter_context(cluster.client(address))
        require(all(store.put(key, key.encode()) == 0 for key in OLD_KEYS), "a put failed before the joins")
        shares = [len(range(i, plan.members, plan.processes)) for i in range(min(plan.processes, plan.members))]
        crowd = [stack.enter_context(cluster.Helper(__file__, "--be-members", address, share)) for share in shares]
        for helper in crowd:
            helper.hear()

        stop = threading.Event()
        working = stack.enter_context(ThreadPoolExecutor(1)).submit(work, store, stop)
        stack.callback(stop.set)
        start = time.monotonic()
        for helper in crowd:
            helper.tell("join")
        failed = sum(helper.hear() for helper in crowd)
        joined = time.monotonic() - start
        time.sleep(2 * plan.idle_seconds)
        stop.set()
        end = time.monotonic()
        times = [start, *(when for when in working.result() if start < when < end), end]

        master_cores, member_cores = cores_used(plan.idle_seconds, masters, [helper.pid for helper in crowd])
        return {
            "Failed joins": failed,
            "Seconds to join": joined,
            "A working client's longest pause, in seconds": max(b - a for a, b in itertools.pairwise(times)),
            "TCP sockets for each idle member": tcp_sockets() / plan.members,
            "Cores of the idle masters": master_cores,
            "Cores of the idle members": member_cores,
            "Earlier values lost": sum(store.get(key) != key.encode() for key in OLD_KEYS),
            **first_calls(address, plan.idle_seconds / 10),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    compare.add_sides(parser, peer_is_optional=True)
    parser.add_argument("--members", type=compare.positive, default=128, help="default: %(default)s")
    parser.add_argument("--masters", type=compare.positive, default=1, help="of our side; Mooncake always has one")
    parser.add_argument("--processes", type=compare.positive, default=16, help="for the members; default: %(default)s")
    parser.add_argument("--idle-seconds", type=float, default=5, help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if not options.idle_seconds > 0:
        parser.error("--idle-seconds must be above 0")
    # As an exception, SIGTERM unwinds through the code that stops the children.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    plan = Plan(options.members, options.masters, options.processes, options.idle_seconds)
    sides = {"Ours": (options.ours, plan), "Mooncake": (options.peer, plan._replace(masters=1))}
    figures = {
        side: json.loads(compare.run_workload(venv, "tcp", "--measure", json.dumps(its_plan), script=__file__))
        for side, (venv, its_plan) in sides.items()
        if venv
    }
    print(f"{plan.members} members; {compare.describe_machine()}.\n")
    print(f"| | {' | '.join(figures)} |\n|---|{'--:|' * len(figures)}")
    for row in figures["Ours"]:
        print(f"| {row} | {' | '.join(f'{round(side[row], 2):g}' for side in figures.values())} |")
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--be-members", master, share]:
            be_members(master, int(share))
        case [_, result, "--measure", encoded]:
            Path(result).write_text(json.dumps(measure(Plan(*json.loads(encoded)))))
        case _:
            try:
                main()
            except KeyboardInterrupt:
                sys.exit("interrupted")
