"""The objects that reads and lookups return."""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NoReturn, SupportsIndex

from . import _convert
from ._native import lib


class FailedCheck(int):
    """The code of an existence check that failed.

    LMCache reads the result as a condition. If a code were true, it would count on values that it cannot load.
    """

    __slots__ = ()

    def __bool__(self) -> bool:
        return False


class BufferHandle(bytearray):
    """A value as writable bytes. It takes up local buffer until it is collected.

    Before Python 3.12 only a subclass of a built-in type can be passed to memoryview.
    """

    _release: "partial[None] | None" = None

    def ptr(self) -> int:
        return _convert.address(self)

    def size(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<BufferHandle of {len(self)} bytes>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[type[bytearray], tuple[bytes]]:
        """A copy is a plain bytearray, so that it does not give the local buffer back too."""
        return bytearray, (bytes(self),)

    def __del__(self) -> None:
        if self._release:
            self._release()


def release_with(handle: BufferHandle, store: int) -> None:
    handle._release = partial(lib.py_release, store, len(handle))


class ReplicaStatus(IntEnum):
    UNDEFINED = 0
    INITIALIZED = 1
    PROCESSING = 2
    COMPLETE = 3
    REMOVED = 4
    FAILED = 5


@dataclass(frozen=True)
class Descriptor:
    """Where a replica starts: `buffer_address` is an offset in the segment named `transport_endpoint`."""

    size: int
    buffer_address: int
    transport_endpoint: str


@dataclass(frozen=True)
class MemoryDescriptor:
    buffer_descriptor: Descriptor


@dataclass(frozen=True)
class DiskDescriptor:
    file_path: str
    object_size: int


@dataclass(frozen=True)
class ReplicaDescriptor:
    """One replica of a value: in memory or, without a descriptor, on its holder's own disk."""

    _memory: MemoryDescriptor | None
    status: ReplicaStatus = ReplicaStatus.COMPLETE

    def is_memory_replica(self) -> bool:
        return self._memory is not None

    def is_disk_replica(self) -> bool:
        """Mooncake means a shared file system by this, which is not offered."""
        return False

    def is_local_disk_replica(self) -> bool:
        return self._memory is None

    def get_memory_descriptor(self) -> MemoryDescriptor:
        if self._memory is None:
            raise RuntimeError("the replica is on a holder's disk; check is_memory_replica() first")
        return self._memory

    def get_disk_descriptor(self) -> NoReturn:
        raise RuntimeError("the replica is not on a shared file system; check is_disk_replica() first")
