"""Runs in the Soft-RoCE guest."""

import mmap
import subprocess

import numpy as np
from test_flow import packets

from mooncake.engine import TransferEngine
from support import KiB, MiB, address


def regions():
    """Counts the registrations of the target's device."""
    shown = subprocess.run(["rdma", "resource", "show", "mr", "dev", "rxe0"], capture_output=True, check=True)
    return len(shown.stdout.splitlines())


def test_writes_land_below_across_and_above_a_region_boundary(noise, monkeypatch, logged):
    monkeypatch.setenv("MC_MAX_MR_SIZE", "1MB")
    decode, prefill = TransferEngine(), TransferEngine()
    # A NIC is used whatever the protocol says.
    assert decode.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "rxe0") == 0
    assert prefill.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "rxe1") == 0
    peer = f"127.0.0.1:{decode.get_rpc_port()}"
    # Both start on a page, so their regions end at each MiB.
    source, target = (np.frombuffer(mmap.mmap(-1, 3 * MiB), np.uint8) for _ in range(2))
    source[:] = noise(3 * MiB)
    before = regions()
    assert decode.register_memory(address(target), 3 * MiB) == 0
    assert prefill.register_memory(address(source), 3 * MiB) == 0
    assert regions() == before + 3

    pieces = [  # from, to, length
        (0, MiB - 200 * KiB, 100 * KiB),  # below
        (200 * KiB, MiB - 50_001, 120_003),  # across
        (2 * MiB - 7, MiB + 200 * KiB, 100 * KiB),  # above, from across a boundary of the source
        (400 * KiB, 2 * MiB - 999, 999),  # up to one
        (500 * KiB, 2 * MiB, 999),  # from it on
        (600 * KiB, 3 * MiB - 1, 1),
    ]
    want = np.zeros_like(target)
    for start, to, length in pieces:
        want[to : to + length] = source[start : start + length]
    starts, tos, lengths = zip(*pieces, strict=True)
    batch = [address(source) + start for start in starts], [address(target) + to for to in tos], lengths
    received = packets("rxe0")
    assert prefill.batch_transfer_sync_write(peer, *batch) == 0
    assert packets("rxe0") - received >= sum(lengths) // 4096
    assert np.array_equal(target, want)

    assert prefill.transfer_sync_read(peer, address(source) + 5, address(target), 3 * MiB - 5) == 0
    assert np.array_equal(source[5:], want[:-5])
    assert logged() == []  # A fallback to TCP would have warned.

    assert decode.unregister_memory(address(target)) == 0
    assert regions() == before
    target[:] = 0
    assert prefill.batch_transfer_sync_write(peer, *batch) == -1
    assert not target.any()
    assert decode.register_memory(address(target), 3 * MiB) == 0
    assert prefill.transfer_sync_write(peer, address(source) + 5, address(target), 3 * MiB - 5) == 0
    assert np.array_equal(target[:-5], want[:-5])
