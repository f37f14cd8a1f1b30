"""A master, a holder and clients on loopback, from whichever `mooncake` this Python has.

Run as a script, it is the holder.
"""

from __future__ import annotations

import contextlib
import importlib
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# The class comes from either side's wheel, and only ours is typed.
Store = Any

START_LIMIT_SECONDS = 60


def require(condition: bool, problem: str) -> None:
    """Is `assert`, except that `python -O` does not remove it."""
    if not condition:
        raise RuntimeError(problem)


def _free_ports() -> tuple[int, int]:
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        return first.getsockname()[1], second.getsockname()[1]


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def master() -> Iterator[str]:
    """Runs a master with default settings, and gives its address."""
    port, metrics_port = _free_ports()
    command = [
        str(Path(sys.executable).with_name("mooncake_master")),
        "--rpc_address=127.0.0.1",
        f"--rpc_port={port}",
        "--metrics_host=127.0.0.1",
        f"--metrics_port={metrics_port}",
    ]
    with subprocess.Popen(command) as process:
        try:
            deadline = time.monotonic() + START_LIMIT_SECONDS
            while not _listening(port):
                require(process.poll() is None, "the master ended as it started")
                require(time.monotonic() < deadline, "the master does not listen")
                time.sleep(0.02)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@contextlib.contextmanager
def holder(address: str, size: int) -> Iterator[None]:
    """Runs a process that mounts `size` bytes."""
    command = [sys.executable, __file__, address, str(size)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            require(b"ready\n" in (process.stdout or ()), "the holder ended as it started")
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def client(address: str, segment: int = 0, local_buffer: int = 64 << 20) -> Iterator[Store]:
    """Gives a store in this process."""
    store = importlib.import_module("mooncake.store").MooncakeDistributedStore()
    code = store.setup("127.0.0.1", "P2PHANDSHAKE", segment, local_buffer, "tcp", "", address)
    require(code == 0, f"setup gave {code}")
    try:
        yield store
    finally:
        store.close()


if __name__ == "__main__":
    with client(sys.argv[1], segment=int(sys.argv[2]), local_buffer=0):
        print("ready", flush=True)
        sys.stdin.read()
