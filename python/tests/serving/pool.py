"""A group of three masters and its holders, as processes with the settings that users have."""

import json
import subprocess

from support import BIN, MiB, connect, fetch, reserve_port, wait_until


class Pool:
    def __init__(self, folder, segment_dir=None):
        self.folder, self.segment_dir = folder, segment_dir
        self.reserved, self.started, self.holders = [], [], []
        ports = {self._port(): self._port() for _ in range(3)}
        self.address = ",".join(f"127.0.0.1:{port}" for port in ports.values())
        # The masters that are alive, by their HTTP ports.
        self.masters = {
            http: self._start(
                "mooncake_master",
                f"--peers={self.address} --rpc_address=127.0.0.1 --rpc_port={rpc}",
                f"--metrics_host=127.0.0.1 --metrics_port={http} --data_dir=master-{rpc}",
            )
            for http, rpc in ports.items()
        }
        self.client = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.client:
            self.client.close()
        for process in self.started:
            process.kill()
            process.wait()
        for reserved in self.reserved:
            reserved.close()

    def start(self):
        self.add_holder()
        self.client = connect(self.address, segment=0, local_buffer=32 * MiB)
        return self

    def add_holder(self):
        name = f"127.0.0.1:{self._port()}"
        flags = f"--host={name} --port={self._port()} --master_server_address={self.address}"
        if self.segment_dir:
            flags += f" --segment_dir={self.segment_dir}"
        self.holders.append(self._start("mooncake_client", flags, "--global_segment_size=256MB"))
        wait_until(lambda: name in self._ask_leader("/get_all_segments").split(), "the holder has joined")

    def replace_holder(self):
        """Kills the holder that has all the values, and leaves an empty one."""
        self.add_holder()
        victim = self.holders.pop(0)
        victim.kill()
        victim.wait()

    def restart_holder(self):
        """Kills the holder, and starts another on other ports."""
        victim = self.holders.pop(0)
        victim.kill()
        victim.wait()
        self.add_holder()

    def restart_masters(self):
        def ready(port):
            try:
                return bool(fetch(port, "/ready"))
            except OSError:
                return False

        for port, process in self.masters.items():
            process.terminate()
            process.wait()
            self.masters[port] = self._start("mooncake_master", *process.args[1:])
            wait_until(lambda port=port: ready(port), "the master is ready")

    def kill_leader(self):
        victim = self.masters.pop(self._leader())
        victim.kill()
        victim.wait()

    def keys(self):
        return set(self._ask_leader("/get_all_keys").splitlines())

    def readable_bytes(self, keys):
        """Reads the values, since a key may be listed while its holder is dead."""
        return sum(len(self.client.get(key)) for key in keys)

    def _leader(self):
        def leads(port):
            try:
                return json.loads(fetch(port, "/health"))["ha_state"] == "serving"
            except OSError:
                return False

        found = []
        wait_until(lambda: found.extend(filter(leads, self.masters)) or found, "a master leads")
        return found[0]

    def _ask_leader(self, path):
        return fetch(self._leader(), path)

    def _port(self):
        self.reserved.append(reserve_port())
        return self.reserved[-1].getsockname()[1]

    def _start(self, command, *flags):
        with (self.folder / f"{command}-{len(self.started)}.log").open("wb") as log:
            words = [BIN / command, *" ".join(flags).split()]
            self.started.append(subprocess.Popen(words, cwd=self.folder, stdout=log, stderr=log))
        return self.started[-1]
