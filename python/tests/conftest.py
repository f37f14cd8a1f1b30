import os
import subprocess

import numpy as np
import pytest

from support import Master, complaints, connect, python_command, run

# These need torch, which takes minutes to install. `make test-tensors` runs them.
collect_ignore = ["tensors"]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in os.environ:
        if name.startswith("MC_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def master(tmp_path_factory):
    """Shared by the tests. Each starts with an empty pool, since keys go with the stores that held them."""
    with Master(tmp_path_factory.mktemp("master")) as shared:
        yield shared.start()


@pytest.fixture
def own_master(tmp_path):
    """Not started yet, for a test that disturbs it."""
    with Master(tmp_path) as own:
        yield own


@pytest.fixture
def stores(master):
    """Sets up stores, and closes them after the test."""
    made = []

    def make(**options):
        made.append(connect(master.address, **options))
        return made[-1]

    yield make
    for store in made:
        store.close()


@pytest.fixture
def store(stores):
    return stores()


@pytest.fixture(params=["own", "shm", "tcp"])
def pair(request, stores, monkeypatch):
    """A writer and a reader, on each data path."""
    if request.param == "tcp":
        monkeypatch.setenv("MC_FORCE_TCP", "1")
    holder = stores(segment=64 << 20)
    return (holder, holder) if request.param == "own" else (stores(segment=0), stores(segment=0))


@pytest.fixture
def noise():
    random = np.random.default_rng(1)
    return lambda size: random.integers(0, 256, size, dtype=np.uint8)


@pytest.fixture
def logged(capfd):
    """Returns the warnings and errors logged since it was last called."""
    return lambda: complaints(capfd.readouterr().err)


@pytest.fixture
def run_python(master):
    """Runs code in a new Python process, which must succeed."""
    return lambda code: run(python_command(code, master.address))


@pytest.fixture
def start_python():
    started = []

    def start(code, master):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(python_command(code, master), text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
