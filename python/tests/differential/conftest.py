"""Ours beside Mooncake's released wheel. `make test-differential` installs that and runs this folder."""

import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).parent

# Only a file that is named on the command line is collected.
collect_ignore_glob = ["*"]


def pytest_addoption(parser):
    parser.addoption("--peer", type=Path, required=True, help="a venv that has Mooncake's own wheel")
    parser.addoption("--seeds", type=int, default=20, help="how many plays of each theme")
    parser.addoption("--first-seed", type=int, default=1)


@pytest.fixture
def on_both_sides(request, tmp_path):
    """Runs a script of this folder with Mooncake's wheel and with ours. Gives the folder that each wrote in."""

    def run(python, side, script, name, arguments):
        folder = tmp_path / side
        folder.mkdir()
        path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
        # Without its variable Mooncake would offer peers the address of a NIC.
        environment = {**os.environ, "PYTHONPATH": path, "MC_TCP_BIND_ADDRESS": "127.0.0.1"}
        log = folder / "log"
        with log.open("w") as output:
            command = [python, HERE / script, name, folder, *map(str, arguments)]
            with subprocess.Popen(
                command, env=environment, stdout=output, stderr=output, start_new_session=True
            ) as process:
                try:
                    process.wait(timeout=600)
                finally:
                    # A script that crashed has left its master.
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == 0, f"{side} ended with {process.returncode}:\n{log.read_text()[-3000:]}"
        return folder

    def run_both(script, name, *arguments):
        sides = {"mooncake": request.config.getoption("peer").absolute() / "bin/python", "ours": sys.executable}
        with ThreadPoolExecutor() as threads:
            return list(threads.map(lambda side: run(sides[side], side, script, name, arguments), sides))

    return run_both
