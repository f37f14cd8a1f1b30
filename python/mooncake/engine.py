"""Mooncake's transfer engine: bytes between processes' registered buffers, with no store involved.

Failures are return values, each with a log line. Wrong argument types raise TypeError. Calls are thread-safe and
release the GIL.
"""

import ctypes
import threading
import weakref
from collections.abc import Sequence
from enum import IntEnum
from operator import index
from typing import TYPE_CHECKING

from . import _convert, _not_offered
from ._abi import ENGINE_FAILED, ENGINE_OVERLAP, ENGINE_PENDING
from ._engine_arrays import ArrayCalls
from ._native import lib

__all__ = ["InnerTransferEngine", "TransferEngine", "TransferOpcode"]

SUPPORT_CUDA = True
SUPPORT_EFA = SUPPORT_HIP = SUPPORT_INTRA_NVLINK = SUPPORT_MNNVL = SUPPORT_MULTI_PROTOCOL = SUPPORT_MUSA = False

_UNEQUAL = "the lists differ in length; pass one entry per buffer in each"


class TransferOpcode(IntEnum):
    Read = 0
    Write = 1


Read, Write = TransferOpcode.Read, TransferOpcode.Write


def _text(text: str | bytes) -> bytes:
    if not isinstance(text, (str, bytes)):
        raise TypeError(f"names and settings must be str, not {type(text).__name__}")
    # C would end the text at a NUL, and so could name another peer.
    return _convert.encode(text).replace(b"\0", b"\\0")


def _word(number: int) -> int:
    """ctypes would wrap round what does not fit."""
    if not 0 <= (number := index(number)) < 1 << 64:
        raise TypeError(f"addresses, sizes and ids must be ints of 0 or more that fit 64 bits, not {number}")
    return number


class InnerTransferEngine:
    """What a store's `setup` takes to share an engine. It keeps that engine alive."""

    def __init__(self, owner: "TransferEngine") -> None:
        self._owner = owner

    @property
    def _handle(self) -> int:
        return self._owner._handle


class TransferEngine(ArrayCalls):
    """One end of transfers. It closes when it is collected, or at exit.

    In transfers, `buffer` is always the local side. `transport_hint`, `nic_hint` and `location` are not used: the path
    is chosen per peer, and the kind of memory is detected.
    """

    TransferOpcode = TransferOpcode

    def __init__(self) -> None:
        self._handle = 0
        self._opening = threading.Lock()
        self._shared: dict[int, bool] = {}  # whether peers reach each registered buffer

    def initialize(self, local_hostname: str, metadata_server: str, protocol: str, device_name: str, /) -> int:
        texts = [_text(text) for text in (local_hostname, metadata_server, protocol, device_name)]
        with self._opening:
            if self._handle:
                return self._reject("initialize", "the engine is initialized already; make another")
            self._handle = lib.engine_open(*texts)
            if not self._handle:
                return ENGINE_FAILED
            weakref.finalize(self, lib.engine_close, self._handle)
            return 0

    def initialize_ext(
        self, local_hostname: str, metadata_server: str, protocol: str, device_name: str, metadata_type: str, /
    ) -> int:
        """`metadata_type` is the scheme of a `metadata_server` that has none."""
        if metadata_type and "://" not in metadata_server and metadata_server.upper() != "P2PHANDSHAKE":
            metadata_server = f"{metadata_type}://{metadata_server}"
        return self.initialize(local_hostname, metadata_server, protocol, device_name)

    def get_rpc_port(self) -> int:
        return int(lib.engine_port(self._handle))

    def get_engine(self) -> InnerTransferEngine:
        return InnerTransferEngine(self)

    # Memory

    def register_memory(
        self, buffer_addr: int, capacity: int, location: str = "*", remote_accessible: bool = True
    ) -> int:
        """Lets peers read and write the buffer. Gives -7 for an overlap."""
        if remote_accessible:
            return self.batch_register_memory([buffer_addr], [capacity])
        # The local side of a transfer needs no registration.
        return ENGINE_OVERLAP if self._shared.setdefault(_word(buffer_addr), False) else 0

    def batch_register_memory(
        self, buffer_addresses: Sequence[int], capacities: Sequence[int], location: str = "*"
    ) -> int:
        """Registers all of the buffers, or none."""
        addresses, sizes = _convert.words(buffer_addresses), _convert.words(capacities)
        if len(addresses) != len(sizes):
            return self._reject("register_memory", _UNEQUAL)
        if not (code := int(lib.engine_register(self._handle, len(capacities), addresses, sizes))):
            self._shared.update(dict.fromkeys(buffer_addresses, True))
        return code

    def unregister_memory(self, addr: int, /) -> int:
        """Once this returns, no peer touches the buffer. Gives -3 for an unknown address."""
        return self.batch_unregister_memory([addr])

    def batch_unregister_memory(self, addrs: Sequence[int], /) -> int:
        shared = [addr for addr in addrs if self._shared.pop(addr, True)]
        return int(lib.engine_unregister(self._handle, len(shared), _convert.words(shared)))

    def allocate_managed_buffer(self, length: int, /) -> int:
        """Returns the address of registered host memory, or 0."""
        return lib.engine_allocate(self._handle, _word(length)) or 0

    def free_managed_buffer(self, addr: int, length: int, /) -> int:
        return int(lib.engine_free(self._handle, _word(addr)))

    def write_bytes_to_buffer(self, addr: int, data: _convert.Value, length: int, /) -> int:
        source = _convert.view(data.encode() if isinstance(data, str) else data)
        if _word(length) > source.nbytes:
            return self._reject("copy", f"the length is {length}, but the data has {source.nbytes} bytes; give less")
        return int(lib.py_engine_copy(self._handle, _word(addr), _convert.address(source), _word(length)))

    def read_bytes_from_buffer(self, addr: int, length: int, /) -> bytes:
        """Gives b"" if the CPU cannot read that memory."""
        target = bytearray(_word(length))
        failed = lib.py_engine_copy(self._handle, _convert.address(target), _word(addr), len(target))
        return b"" if failed else bytes(target)

    # Transfers that wait: 0 or -1

    def batch_transfer_sync(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: int,
        notify: None = None,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        if notify is not None:
            raise TypeError("notify must be None: notifications are not offered")
        batch = self._batch(opcode, target_hostname, buffers, peer_buffer_addresses, lengths)
        return 0 if batch and lib.engine_transfer(*batch) == 0 else ENGINE_FAILED

    def batch_transfer_sync_write(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, buffers, peer_buffer_addresses, lengths, Write)

    def batch_transfer_sync_read(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, buffers, peer_buffer_addresses, lengths, Read)

    def transfer_sync(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        opcode: int,
        notify: None = None,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, [buffer], [peer_buffer_address], [length], opcode, notify)

    def transfer_sync_write(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, Write)

    def transfer_sync_read(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, Read)

    # Transfers that go on in the background: an id, or 0 for failure

    def batch_transfer_async(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: int,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        """The local memory is in use until the id's result has been taken."""
        batch = self._batch(opcode, target_hostname, buffers, peer_buffer_addresses, lengths)
        return int(lib.engine_submit(*batch)) if batch else 0

    def batch_transfer_async_write(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.batch_transfer_async(target_hostname, buffers, peer_buffer_addresses, lengths, Write)

    def batch_transfer_async_read(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.batch_transfer_async(target_hostname, buffers, peer_buffer_addresses, lengths, Read)

    def transfer_submit_write(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.batch_transfer_async(target_hostname, [buffer], [peer_buffer_address], [length], Write)

    def get_batch_transfer_status(self, batch_ids: Sequence[int], /) -> int:
        """Waits for all, also after one has failed, and frees the ids. Gives 0 or -1."""
        ids = [_word(batch_id) for batch_id in batch_ids]
        codes = [lib.engine_result(self._handle, batch_id, True) for batch_id in dict.fromkeys(ids)]
        return ENGINE_FAILED if any(codes) else 0

    def transfer_check_status(self, batch_id: int, /) -> int:
        """Gives 0 while pending; then, once, 1 done, -1 failed or -2 timed out."""
        code: int = lib.engine_result(self._handle, _word(batch_id), False)
        return {0: 1, ENGINE_PENDING: 0}.get(code, code)

    # Peers

    def get_first_buffer_address(self, segment_name: str, /) -> int:
        """Returns the address of the peer's oldest registered buffer, or 0."""
        first = ctypes.c_uint64()
        lib.engine_probe(self._handle, _text(segment_name), first)
        return first.value

    def send_probe(self, peer_server_name: str) -> int:
        """Gives 0, or -102 if the peer is unreachable."""
        return int(lib.engine_probe(self._handle, _text(peer_server_name), None))

    def _batch(self, opcode: int, peer: str, *columns: Sequence[int]) -> tuple[int | bytes, ...]:
        """Returns the library's arguments for a transfer, or none if they make no sense."""
        if opcode not in (Read, Write):
            raise TypeError(f"opcode must be TransferOpcode.Read or .Write, not {opcode!r}")
        local, remote, sizes = map(_convert.words, columns)
        if not len(local) == len(remote) == len(sizes):
            self._reject("transfer", _UNEQUAL)
            return ()
        return self._handle, opcode, _text(peer), len(columns[0]), local, remote, sizes

    def _reject(self, call: str, reason: str) -> int:
        return int(lib.py_engine_reject(self._handle, call.encode(), reason.encode()))

    if not TYPE_CHECKING:  # where it would make every name valid

        def __getattr__(self, name: str) -> object:
            raise _not_offered.missing(f"{type(self).__name__!r} object", name, _not_offered.ENGINE_METHODS)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _not_offered.missing(f"module {__name__!r}", name, _not_offered.IN_ENGINE_MODULE)
