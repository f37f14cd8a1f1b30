import os
import subprocess

import pytest

from support import Master


@pytest.fixture(autouse=True)
def no_neighbour_known():
    """The first connect between two devices then blocks for a second, as it may on a host that has just started."""
    assert os.environ.get("SOFT_ROCE_GUEST"), "this test needs the Soft-RoCE guest; run make test-rdma"
    subprocess.run(["ip", "neigh", "flush", "all"], check=True)


@pytest.fixture(scope="session")
def master(tmp_path_factory):
    """Has the default lease and session times, which a slow connect must fit into."""
    with Master(tmp_path_factory.mktemp("master")) as shared:
        shared.command = [word for word in shared.command if "_ttl=" not in str(word)]
        yield shared.start()
