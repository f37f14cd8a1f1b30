"""The engines' own connector classes, on the CPU. `make test-connectors` installs them and runs this folder."""

import pytest

# Only a file that is named on the command line is collected.
collect_ignore_glob = ["*"]


@pytest.fixture
def scramble():
    """Fills a tensor with random bytes."""
    import torch

    random = torch.Generator().manual_seed(1)
    return lambda tensor: tensor.view(torch.uint8).random_(generator=random)


@pytest.fixture(params=["shm", "tcp"])
def holder(request, stores, monkeypatch):
    """Holds the pool's memory, which the engines reach by each data path in turn."""
    if request.param == "tcp":
        monkeypatch.setenv("MC_FORCE_TCP", "1")
    return stores(segment=64 << 20)
