"""The transfer engine's calls that take arrays of 8-byte integers, such as NumPy's, in place of lists."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ._abi import ENGINE_READ, ENGINE_WRITE
from ._convert import Value

Columns = tuple[Sequence[int], Sequence[int], Sequence[int]]


def _integers(name: str, array: Value) -> Sequence[int]:
    view = memoryview(array)
    if view.itemsize != 8 or view.format.lstrip("@=<") not in "qQlLnN" or not view.c_contiguous:
        raise TypeError(f"{name} must be a contiguous array of 8-byte integers")
    if not view.nbytes:
        return []
    numbers = view.cast("B").cast("q").tolist()
    if min(numbers) < 0:
        raise ValueError(f"{name} has a negative number")
    return numbers


def _arrays(buffers: Value, peer_buffer_addresses: Value, lengths: Value) -> Columns:
    local, remote = _integers("buffers", buffers), _integers("peer_buffer_addresses", peer_buffer_addresses)
    if not len(local) == len(remote) == len(sizes := _integers("lengths", lengths)):
        raise ValueError("buffers, peer_buffer_addresses and lengths differ in length")
    return local, remote, sizes


def _pages(src_pages: Value, dst_pages: Value, fields: Value) -> Columns:
    """Each row of fields is a local base and stride, a remote base and stride, and a length. It moves for each page."""
    here, there = _integers("src_pages", src_pages), _integers("dst_pages", dst_pages)
    numbers = _integers("fields", fields)
    if (memoryview(fields).shape or ())[1:] != (5,):
        raise TypeError("fields must have two dimensions, and five columns")
    if len(here) != len(there):
        raise ValueError("src_pages and dst_pages differ in length")
    if 0 in numbers[4::5]:
        raise ValueError("a row of fields has a length of 0")
    return (
        [base + page * stride for base, stride in zip(numbers[0::5], numbers[1::5], strict=True) for page in here],
        [base + page * stride for base, stride in zip(numbers[2::5], numbers[3::5], strict=True) for page in there],
        [length for length in numbers[4::5] for _ in here],
    )


class ArrayCalls(ABC):
    """`src_pages` are the local ones, in a read too. `max_batch_size` is not needed: the engine splits a batch."""

    @abstractmethod
    def batch_transfer_sync(
        self, peer: str, local: Sequence[int], remote: Sequence[int], sizes: Sequence[int], opcode: int, /
    ) -> int: ...

    @abstractmethod
    def batch_transfer_async(
        self, peer: str, local: Sequence[int], remote: Sequence[int], sizes: Sequence[int], opcode: int, /
    ) -> int: ...

    def batch_transfer_sync_write_arrays(
        self,
        target_hostname: str,
        buffers: Value,
        peer_buffer_addresses: Value,
        lengths: Value,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        columns = _arrays(buffers, peer_buffer_addresses, lengths)
        return self.batch_transfer_sync(target_hostname, *columns, ENGINE_WRITE)

    def batch_transfer_sync_read_arrays(
        self,
        target_hostname: str,
        buffers: Value,
        peer_buffer_addresses: Value,
        lengths: Value,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        columns = _arrays(buffers, peer_buffer_addresses, lengths)
        return self.batch_transfer_sync(target_hostname, *columns, ENGINE_READ)

    def batch_transfer_async_write_arrays(
        self,
        target_hostname: str,
        buffers: Value,
        peer_buffer_addresses: Value,
        lengths: Value,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        columns = _arrays(buffers, peer_buffer_addresses, lengths)
        return self.batch_transfer_async(target_hostname, *columns, ENGINE_WRITE)

    def batch_transfer_async_read_arrays(
        self,
        target_hostname: str,
        buffers: Value,
        peer_buffer_addresses: Value,
        lengths: Value,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        columns = _arrays(buffers, peer_buffer_addresses, lengths)
        return self.batch_transfer_async(target_hostname, *columns, ENGINE_READ)

    def batch_transfer_sync_write_pages(
        self,
        target_hostname: str,
        src_pages: Value,
        dst_pages: Value,
        fields: Value,
        max_batch_size: int = 0,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, *_pages(src_pages, dst_pages, fields), ENGINE_WRITE)

    def batch_transfer_sync_read_pages(
        self,
        target_hostname: str,
        src_pages: Value,
        dst_pages: Value,
        fields: Value,
        max_batch_size: int = 0,
        transport_hint: str = "",
        nic_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, *_pages(src_pages, dst_pages, fields), ENGINE_READ)
