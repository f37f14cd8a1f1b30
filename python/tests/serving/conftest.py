"""The engines whole, on the CPU with a small real model. `make test-engines` installs them and runs this folder."""

from pathlib import Path
from typing import NamedTuple

import pytest

from isolated import is_isolated

# Only a file that is named on the command line is collected.
collect_ignore_glob = ["*"]


class Installed(NamedTuple):
    python: Path
    model: Path
    # vLLM keeps here what it has learnt about the model's class, which saves each later start many seconds.
    scratch: Path


def pytest_addoption(parser):
    parser.addoption("--installed", type=Path, help="the folder into which make put the engines and the model")


@pytest.fixture(scope="session")
def installed(request):
    folder = request.config.getoption("--installed")
    assert folder and is_isolated(), "run these tests with `make test-engines`"
    return Installed(folder / "bin/python", folder / "model", folder / "scratch")


@pytest.fixture(scope="module")
def launch(installed, tmp_path_factory):
    """Gives a way to start a server in a folder of its own. A `with` statement stops it."""
    return lambda kind, *arguments: kind(installed, tmp_path_factory.mktemp(kind.__name__), *arguments)
