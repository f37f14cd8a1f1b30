"""The wheel's commands and modules become the Go programs, with their pids, names and signals."""

import json
import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import BIN, PATIENCE, reserve_port, run, wait_until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serving(command, name, log, **environment):
    """Yields a function that makes a request of the server, which must then end cleanly on SIGTERM."""
    with reserve_port() as reserved, log.open("w") as output:
        port = reserved.getsockname()[1]
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("MOONCAKE_")}
        arguments = [*command, "--host", "127.0.0.1", "--port", str(port)]
        with subprocess.Popen(arguments, stderr=output, env=inherited | environment) as process:

            def fetch(method, path, body=None):
                request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, method=method)
                with DIRECT.open(request, timeout=PATIENCE) as reply:
                    return reply.read()

            try:
                wait_until(lambda: "serving" in log.read_text() or process.poll() is not None, "it serves")
                assert process.poll() is None, log.read_text()
                assert Path(f"/proc/{process.pid}/comm").read_text() == name[:15] + "\n"
                yield fetch
                process.terminate()
                assert process.wait(PATIENCE) == 0, log.read_text()
            finally:
                process.kill()


@pytest.mark.parametrize(
    "command", [[BIN / "mooncake_http_metadata_server"], [sys.executable, "-m", "mooncake.http_metadata_server"]]
)
def test_the_metadata_server(command, tmp_path):
    with serving([*command, "--log-level", "INFO"], "mooncake_http_metadata_server", tmp_path / "log") as fetch:
        fetch("PUT", "/metadata?key=a", b"value")
        assert fetch("GET", "/metadata?key=a") == b"value"


@pytest.mark.parametrize("source", ["variables", "file"])
def test_the_store_service_takes_its_settings_from_the_environment(source, master, stores, tmp_path):
    environment = {
        "MOONCAKE_MASTER": master.address,
        "MOONCAKE_LOCAL_HOSTNAME": "127.0.0.1",
        "MOONCAKE_GLOBAL_SEGMENT_SIZE": "3 mb",
    }
    if source == "file":
        config = tmp_path / "store.json"
        config.write_text(f'{{"master_server_address": "{master.address}", "global_segment_size": 3145728}}')
        environment = {"MOONCAKE_CONFIG_PATH": str(config), "MOONCAKE_GLOBAL_SEGMENT_SIZE": "not read"}
    command, log = [sys.executable, "-m", "mooncake.mooncake_store_service"], tmp_path / "log"
    with serving(command, "mc_store_rest_server", log, **environment) as fetch:
        fetch("PUT", "/api/put", b'{"key": "over http", "value": "hello"}')
        assert stores(segment=0).get("over http") == b"hello"
    assert 'size="3 MiB"' in log.read_text()


def test_the_benchmark_can_start_itself_again():
    flags = ["--size=4KiB", "--batch=1", "--path=shm", "--duration=20ms", "--working_set=1MiB"]
    assert "shm" in run([BIN / "mooncake_bench", *flags]).stdout


def bench(*words):
    return json.loads(run([BIN / "mooncake_bench", *words, "--json"]).stdout)


def test_the_benchmarks_of_the_master_measure_something():
    meta = bench("meta", "--keys=170000", "--duration=200ms")
    assert min(meta["puts_per_s"], meta["lookups_per_s"], meta["footprints"][-1]["resident_bytes_per_key"]) > 0
    rows = bench("crowd", "--clients=3", "--holders=20", "--duration=100ms")["rows"]
    assert [(row["clients"], row["holders"]) for row in rows if row["put_batch_us"] > 0] == [(0, 1), (0, 20), (3, 20)]
    assert [row["restart"]["bytes"] > 0 for row in rows[1:]] == [True, True]


def test_the_benchmark_of_the_disk_reads_back_from_it(tmp_path):
    report = bench("disk", f"--dir={tmp_path}", "--memory=16MiB", "--size=256KiB", "--batch=8")
    assert min(report["put"]["gb_per_s"], report["get"]["gb_per_s"], report["sequential_gb_per_s"]) > 0
