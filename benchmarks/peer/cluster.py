"""Masters, a holder and clients on loopback, from whichever `mooncake` this Python has.

Run as a script, it is the holder.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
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
_ANSWER = "answer: "
_libc = ctypes.CDLL(None)


class JoinError(RuntimeError):
    """A store's `setup` failed."""


def require(condition: bool, problem: str) -> None:
    """Is `assert`, except that `python -O` does not remove it."""
    if not condition:
        raise RuntimeError(problem)


def family(pid: int) -> list[int]:
    """Lists a process and its descendants. Mooncake's master is the child of a script."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def processor_seconds(pids: list[int]) -> float:
    """Returns what the processes and their descendants have spent."""
    total, clock = 0.0, ctypes.c_int()
    for pid in (member for head in pids for member in family(head)):
        require(_libc.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0, f"process {pid} has ended")
        total += time.clock_gettime(clock.value)
    return total


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def _server(name: str, port: int, *flags: str) -> Iterator[int]:
    with subprocess.Popen([Path(sys.executable).with_name(name), *flags]) as process:
        try:
            deadline = time.monotonic() + START_LIMIT_SECONDS
            while not _listening(port):
                require(process.poll() is None, f"{name} ended as it started")
                require(time.monotonic() < deadline, f"{name} does not listen")
                time.sleep(0.02)
            yield process.pid
        finally:
            process.kill()


@contextlib.contextmanager
def masters(count: int) -> Iterator[tuple[str, list[int]]]:
    """Runs one master or a group, which only ours can form. Gives the address for clients, and the process ids."""
    ports = _free_ports(2 * count)
    address = ",".join(f"127.0.0.1:{port}" for port in ports[:count])
    with contextlib.ExitStack() as stack:
        pids = []
        for port, metrics_port in zip(ports[:count], ports[count:], strict=True):
            flags = [f"--peers={address}", f"--data_dir=master{port}"] if count > 1 else []
            flags += ["--rpc_address=127.0.0.1", f"--rpc_port={port}"]
            flags += ["--metrics_host=127.0.0.1", f"--metrics_port={metrics_port}"]
            pids.append(stack.enter_context(_server("mooncake_master", port, *flags)))
        yield address, pids


@contextlib.contextmanager
def master() -> Iterator[str]:
    """Runs a master with default settings, and gives its address."""
    with masters(1) as (address, _):
        yield address


class Helper:
    """A Python process that takes orders and answers them, a line of JSON each. It ends with the `with` block."""

    def __init__(self, script: str, *arguments: object) -> None:
        command = [sys.executable, script, *map(str, arguments)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.pid = self._process.pid

    def __enter__(self) -> Helper:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    def tell(self, order: object) -> None:
        print(json.dumps(order), file=self._process.stdin, flush=True)

    def hear(self) -> Any:
        """Returns the next answer. Other output, such as a library's, is skipped."""
        for line in self._process.stdout or ():
            if line.startswith(_ANSWER):
                return json.loads(line.removeprefix(_ANSWER))
        raise RuntimeError("a helper process has ended")


def answer(what: object) -> None:
    """Is a helper's side of `Helper.hear`."""
    print(_ANSWER + json.dumps(what), flush=True)


@contextlib.contextmanager
def holder(address: str, size: int) -> Iterator[int]:
    """Runs a process that mounts `size` bytes, and gives its id."""
    with Helper(__file__, address, size) as process:
        process.hear()
        yield process.pid


def new_store() -> Store:
    return importlib.import_module("mooncake.store").MooncakeDistributedStore()


def join(store: Store, address: str, segment: int, local_buffer: int) -> int:
    return int(store.setup("127.0.0.1", "P2PHANDSHAKE", segment, local_buffer, "tcp", "", address))


@contextlib.contextmanager
def client(address: str, segment: int = 0, local_buffer: int = 64 << 20) -> Iterator[Store]:
    """Gives a store in this process."""
    store = new_store()
    code = join(store, address, segment, local_buffer)
    if code != 0:
        raise JoinError(f"setup gave {code}")
    try:
        yield store
    finally:
        store.close()


@contextlib.contextmanager
def dummy_client(address: str, size: int, buffers: int) -> Iterator[Store]:
    """Runs a `mooncake_client` that holds `size` bytes, and gives a store whose calls go through it."""
    [port] = _free_ports(1)
    flags = ["--host=127.0.0.1", f"--port={port}", f"--global_segment_size={size}"]
    flags += [f"--master_server_address={address}", "--metadata_server=P2PHANDSHAKE"]
    with _server("mooncake_client", port, *flags), contextlib.closing(new_store()) as store:
        code = store.setup_dummy(buffers, 64 << 20, f"127.0.0.1:{port}")
        require(code == 0, f"setup_dummy gave {code}")
        yield store


if __name__ == "__main__":
    with client(sys.argv[1], segment=int(sys.argv[2]), local_buffer=0):
        answer("ready")
        sys.stdin.read()
