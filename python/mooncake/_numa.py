"""Keeps a thread near one NUMA node's memory."""

import logging
import os
from operator import index
from pathlib import Path

NODES = Path("/sys/devices/system/node")


def bind_to_numa_node(node: int) -> None:
    """Runs the calling thread on the node's CPUs, so that pages it touches first lie there. Only warns on failure."""
    cpus = (NODES / f"node{index(node)}").glob("cpu[0-9]*")
    try:
        os.sched_setaffinity(0, {int(cpu.name.removeprefix("cpu")) for cpu in cpus})
    except OSError:
        logging.getLogger("mooncake").warning(
            "not binding to NUMA node %d: it has no CPU that this thread may use; `lscpu` lists the nodes", node
        )
