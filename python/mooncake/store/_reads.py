"""Gets and get sessions."""

import ctypes
from collections.abc import Sequence
from itertools import islice
from typing import TypeAlias

from .. import _abi, _convert
from .._abi import COPYING, HOLDING
from .._convert import Key, RejectedError, encode, word
from .._handle import Handle
from .._native import lib
from .._results import BufferHandle, release_with

# Indexed by buffer, key and fragment.
Fragments: TypeAlias = Sequence[Sequence[Sequence[int]]]


class RangedReadSnapshot:
    """It holds nothing: each read looks its keys up, and so never uses a place that is out of date."""


class Reads(Handle):
    # Reads into new objects.

    def get(self, key: Key, /) -> bytes:
        """Gives the value, or b"" on a miss or any failure."""
        key, values = encode(key), [b""]
        lib.py_get_value(self._handle, key, len(key), values)
        return values[0]

    def get_batch(self, keys: Sequence[Key], /) -> list[bytes]:
        values = [b""] * len(keys)
        self._read_new(keys, values, None, COPYING)
        return values

    def get_buffer(self, key: Key, /) -> BufferHandle | None:
        return self.batch_get_buffer([key])[0]

    def batch_get_buffer(self, keys: Sequence[Key], /) -> list[BufferHandle | None]:
        store = self._handle
        handles: list[BufferHandle | None] = [None] * len(keys)
        try:
            self._read_new(keys, handles, BufferHandle, HOLDING)
        finally:
            for handle in filter(None, handles):
                release_with(handle, store)
        return handles

    # Reads into the caller's memory. Each gives the number of bytes read, or a code.

    def get_into(self, key: Key, buffer_ptr: int, size: int) -> int:
        key = encode(key)
        read: int = lib.py_get_one(self._handle, key, len(key), word(buffer_ptr), word(size))
        return read

    def batch_get_into(self, keys: Sequence[Key], buffer_ptrs: Sequence[int], sizes: Sequence[int]) -> list[int]:
        try:
            return self._batch(lib.get, keys, _convert.slices(len(keys), buffer_ptrs, sizes), None)
        except RejectedError as error:
            return [self._reject("get", error)] * len(keys)

    def batch_get_into_multi_buffers(
        self,
        keys: Sequence[Key],
        all_buffer_ptrs: Sequence[Sequence[int]],
        all_sizes: Sequence[Sequence[int]],
        prefer_alloc_in_same_node: bool = False,
    ) -> list[int]:
        """Fills each key's slices in order. The last argument changes nothing."""
        try:
            slices = _abi.Slices(*_convert.flatten(len(keys), all_buffer_ptrs, all_sizes))
        except RejectedError as error:
            return [self._reject("get", error)] * len(keys)
        return self._batch(lib.get, keys, slices, None)

    def prepare_get_into_ranges_snapshot(self, keys: Sequence[Key]) -> RangedReadSnapshot:
        """Leases the values."""
        self._batch(lib.exists, keys)
        return RangedReadSnapshot()

    def get_into_ranges_from_snapshot(
        self,
        snapshot: RangedReadSnapshot,
        buffer_ptrs: Sequence[int],
        all_keys: Sequence[Sequence[Key]],
        all_dst_offsets: Fragments,
        all_src_offsets: Fragments,
        all_sizes: Fragments,
    ) -> list[list[list[int]]]:
        return self.get_into_ranges(buffer_ptrs, all_keys, all_dst_offsets, all_src_offsets, all_sizes)

    def get_into_ranges(
        self,
        buffer_ptrs: Sequence[int],
        all_keys: Sequence[Sequence[Key]],
        all_dst_offsets: Fragments,
        all_src_offsets: Fragments,
        all_sizes: Fragments,
    ) -> list[list[list[int]]]:
        """Gathers fragments of values into registered buffers. Results are indexed by buffer, key and fragment."""
        columns = all_dst_offsets, all_src_offsets, all_sizes
        sound = all(len(column) == len(buffer_ptrs) for column in (all_keys, *columns))
        keys: list[Key] = []
        ranges: list[int] = []
        results: list[list[list[int]]] = []
        asked: list[list[int]] = []  # those of the results that the library fills
        for b, buffer in enumerate(buffer_ptrs):
            names = _convert.listed(all_keys[b]) if b < len(all_keys) else [""]
            targets = all_dst_offsets[b] if b < len(all_dst_offsets) else []
            results.append([])
            for k, key in enumerate(names):
                codes = [_abi.INVALID] * (len(targets[k]) if k < len(targets) else 1)
                results[b].append(codes)
                if sound and all(len(c[b]) == len(names) and len(c[b][k]) == len(codes) for c in columns):
                    asked.append(codes)
                    keys += [key] * len(codes)
                    for fragment in zip(*(column[b][k] for column in columns), strict=True):
                        ranges += buffer, *fragment
        if len(asked) < sum(map(len, results)):
            self._reject("get", "the nested lists differ in length; pass one entry per buffer, key and fragment")
        read = iter(self._batch(lib.get_ranges, keys, _convert.words(ranges)) if keys else ())
        for codes in asked:
            codes[:] = islice(read, len(codes))
        return results

    def batch_get_session_start(self, keys: Sequence[Key]) -> list[int]:
        """Notes each key's value, so that all ranges read until the session ends come from that one."""
        return self._batch(lib.session_start, keys)

    def batch_get_into_multi_buffer_ranges(
        self,
        keys: Sequence[Key],
        all_buffer_ptrs: Sequence[Sequence[int]],
        all_sizes: Sequence[Sequence[int]],
        all_src_offsets: Sequence[Sequence[int]],
    ) -> list[int]:
        """Fills each slice from its offset in the value. Each key needs a get session."""
        try:
            *slices, offsets = _convert.flatten(len(keys), all_buffer_ptrs, all_sizes, all_src_offsets)
        except RejectedError as error:
            return [self._reject("get", error)] * len(keys)
        options = _abi.GetOptions(ctypes.sizeof(_abi.GetOptions), _abi.IN_SESSION, offsets)
        return self._batch(lib.get, keys, _abi.Slices(*slices), options)

    def batch_get_session_end(self, keys: Sequence[Key]) -> int:
        return min(self._batch(lib.session_end, keys), default=0)
