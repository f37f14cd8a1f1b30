"""Real masters and Python processes on loopback, for the tests."""

import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time
import urllib.request
from pathlib import Path

from mooncake.store import MooncakeDistributedStore

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
# Only a hang waits this long.
PATIENCE = 120


def blocks(page, language):
    """Returns the code in a page of the docs."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def reserve_port():
    """Returns a socket that refuses connections, and keeps its port from all but a server that is told of it."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved


def fetch(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE) as reply:
        return reply.read().decode()


class Master:
    def __init__(self, folder, commands=BIN):
        self.ports = reserve_port(), reserve_port()
        port, self.http_port = (reserved.getsockname()[1] for reserved in self.ports)
        self.address = f"127.0.0.1:{port}"
        self.log = folder / "master.log"
        self.command = [
            commands / "mooncake_master",
            "--rpc_address=127.0.0.1",
            f"--rpc_port={port}",
            "--metrics_host=127.0.0.1",
            f"--metrics_port={self.http_port}",
            f"--data_dir={folder / 'data'}",
            # Longer than any test: a segment that goes was unmounted, and a lease does not lapse.
            "--client_ttl=3600",
            "--default_kv_lease_ttl=1h",
        ]
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.kill()
        for reserved in self.ports:
            reserved.close()

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)

    def start(self):
        self.launch()
        wait_until(self.serves, "the master serves")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def segments(self):
        return fetch(self.http_port, "/get_all_segments").split()

    def serves(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return bool(fetch(self.http_port, "/ready"))
        except OSError:
            return False


def publishing(folder, *flags):
    """A master that publishes events, not started yet."""
    folder.mkdir()
    master = Master(folder)
    master.ports += (reserve_port(),)
    master.events = f"tcp://127.0.0.1:{master.ports[-1].getsockname()[1]}"
    master.command += ["--enable_kv_events", f"--kv_events_bind_endpoint={master.events}", "--kv_events_backend_id=b"]
    master.command += ["--default_kv_lease_ttl=1ms", *flags]
    return master


def connect(master, segment=16 * MiB, local_buffer=16 * MiB, host="127.0.0.1", **options):
    store = MooncakeDistributedStore()
    assert store.setup(host, "P2PHANDSHAKE", segment, local_buffer, "tcp", "", master, **options) == 0
    return store


def python_command(code, master):
    """Runs `code` with this module's names at hand, and the master's address as MASTER."""
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\nfrom support import *\n"
    return [sys.executable, "-c", f"{start}MASTER = {master!r}\n{textwrap.dedent(code)}"]


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **{"timeout": PATIENCE, **options})
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def address(array):
    return array.ctypes.data


def complaints(text):
    """Returns the log lines above the INFO level."""
    return [line for line in text.splitlines() if "level=ERROR" in line or "level=WARN" in line]
