"""Puts, upserts and put sessions."""

from collections.abc import Callable, Sequence

from .. import _abi, _convert
from .._abi import COPYING, REPLACE, SKIP_EMPTY
from .._config import ReplicateConfig, put_options
from .._convert import Key, RejectedError, Value, encode, word
from .._handle import Handle
from .._native import lib


class Writes(Handle):
    # A put gives 0 once the key has a value; if it had a readable one before, that one stays.

    def put(self, key: Key, value: Value, config: ReplicateConfig | None = None) -> int:
        """Stores the bytes of any object with the buffer protocol."""
        return self._put_value(key, value, config, 0)

    def put_from(self, key: Key, buffer_ptr: int, size: int, config: ReplicateConfig | None = None) -> int:
        return self._put_one(key, word(buffer_ptr), word(size), config, 0, SKIP_EMPTY)

    def put_parts(self, key: Key, *parts: Value, config: ReplicateConfig | None = None) -> int:
        """Stores the parts, joined."""
        return self._put_parts(key, parts, config, 0)

    def put_batch(self, keys: Sequence[Key], values: Sequence[Value], config: ReplicateConfig | None = None) -> int:
        """Gives 0, or the first failure's code."""
        return self._put_values(keys, values, config, 0)

    def batch_put_from(
        self,
        keys: Sequence[Key],
        buffer_ptrs: Sequence[int],
        sizes: Sequence[int],
        config: ReplicateConfig | None = None,
    ) -> list[int]:
        return self._put(keys, lambda: _convert.slices(len(keys), buffer_ptrs, sizes), config)

    def batch_put_from_multi_buffers(
        self,
        keys: Sequence[Key],
        all_buffer_ptrs: Sequence[Sequence[int]],
        all_sizes: Sequence[Sequence[int]],
        config: ReplicateConfig | None = None,
    ) -> list[int]:
        """Stores each key's slices, joined."""
        return self._put(
            keys,
            lambda: _abi.Slices(*_convert.flatten(len(keys), all_buffer_ptrs, all_sizes)),
            config,
            _own_segment(config),
        )

    def put_from_with_metadata(
        self,
        key: Key,
        buffer_ptr: int,
        metadata_buffer_ptr: int,
        size: int,
        metadata_size: int,
        config: ReplicateConfig | None = None,
    ) -> int:
        """Stores the metadata, then the data, as one value. Without data it stores nothing."""
        addresses, sizes = [metadata_buffer_ptr, buffer_ptr], [metadata_size if size else 0, size]
        slices = _abi.Slices(*_convert.flatten(1, [addresses], [sizes]))
        return self._put([key], lambda: slices, config, 0, SKIP_EMPTY)[0]

    # An upsert is the put of the same name, except that it replaces the key's value.

    def upsert(self, key: Key, value: Value, config: ReplicateConfig | None = None) -> int:
        return self._put_value(key, value, config, REPLACE)

    def upsert_from(self, key: Key, buffer_ptr: int, size: int, config: ReplicateConfig | None = None) -> int:
        return self._put_one(key, word(buffer_ptr), word(size), config, REPLACE, SKIP_EMPTY)

    def upsert_parts(self, key: Key, *parts: Value, config: ReplicateConfig | None = None) -> int:
        return self._put_parts(key, parts, config, REPLACE)

    def upsert_batch(self, keys: Sequence[Key], values: Sequence[Value], config: ReplicateConfig | None = None) -> int:
        return self._put_values(keys, values, config, REPLACE)

    def batch_upsert_from(
        self,
        keys: Sequence[Key],
        buffer_ptrs: Sequence[int],
        sizes: Sequence[int],
        config: ReplicateConfig | None = None,
    ) -> list[int]:
        return self._put(keys, lambda: _convert.slices(len(keys), buffer_ptrs, sizes), config, REPLACE)

    # A put session writes a value in steps.

    def batch_put_session_start(
        self, keys: Sequence[Key], sizes: Sequence[int], config: ReplicateConfig | None = None
    ) -> list[int]:
        """Reserves the space. Until the session ends, its key reads as -703."""
        try:
            if len(keys) != len(sizes):
                raise RejectedError(f"{len(keys)} keys came with {len(sizes)} sizes; pass lists of one length")
            options = put_options(config, len(keys), _own_segment(config))
            return self._batch(lib.upload_start, keys, _convert.words(sizes), options)
        except RejectedError as error:
            return [self._reject("put session start", error)] * len(keys)

    def batch_put_from_multi_buffer_ranges(
        self,
        keys: Sequence[Key],
        all_buffer_ptrs: Sequence[Sequence[int]],
        all_sizes: Sequence[Sequence[int]],
        all_dst_offsets: Sequence[Sequence[int]],
    ) -> list[int]:
        """Writes each slice at its offset in the value. Gives the bytes written for each key."""
        try:
            *slices, offsets = _convert.flatten(len(keys), all_buffer_ptrs, all_sizes, all_dst_offsets)
        except RejectedError as error:
            return [self._reject("put", error)] * len(keys)
        return self._batch(lib.upload_write, keys, _abi.Slices(*slices), offsets)

    def batch_put_session_end(self, keys: Sequence[Key]) -> list[int]:
        """Stores the values, with zeros wherever nothing was written."""
        return self._batch(lib.upload_commit, keys)

    def batch_put_session_revoke(self, keys: Sequence[Key]) -> list[int]:
        return self._batch(lib.upload_abort, keys)

    def _put_value(self, key: Key, value: Value, config: ReplicateConfig | None, flags: int) -> int:
        if isinstance(value, bytes):
            return self._put_one(key, value, len(value), config, flags, COPYING)
        view = _convert.view(value)
        return self._put_one(key, _convert.address(view), view.nbytes, config, flags, COPYING)

    def _put_parts(self, key: Key, parts: Sequence[Value], config: ReplicateConfig | None, flags: int) -> int:
        views = [_convert.view(part) for part in parts]
        if any(view.ndim != 1 or view.itemsize != 1 for view in views):
            raise RuntimeError("each part must be 1-D bytes; pass memoryview(part).cast('B')")
        addresses, sizes = _extents(views)
        slices = _abi.Slices(*_convert.flatten(1, [addresses], [sizes]))
        return self._put([key], lambda: slices, config, flags, COPYING | SKIP_EMPTY)[0]

    def _put_values(
        self, keys: Sequence[Key], values: Sequence[Value], config: ReplicateConfig | None, flags: int
    ) -> int:
        views = [_convert.view(value) for value in values]
        try:
            slices = _convert.slices(len(keys), *_extents(views))
        except RejectedError as error:
            return self._reject("put", error)
        return next(filter(None, self._put(keys, lambda: slices, config, flags, COPYING)), 0)

    def _put_one(
        self, key: Key, source: int | bytes, size: int, config: ReplicateConfig | None, flags: int, mode: int
    ) -> int:
        key = encode(key)
        try:
            options = put_options(config, 1, flags)
        except RejectedError as error:
            return self._reject("put", error)
        code: int = lib.py_put_one(self._handle, key, len(key), source, size, options, mode)
        return code

    def _put(
        self,
        keys: Sequence[Key],
        slices: Callable[[], _abi.Slices],
        config: ReplicateConfig | None,
        flags: int = 0,
        mode: int = 0,
    ) -> list[int]:
        try:
            return self._batch(lib.py_put, keys, slices(), put_options(config, len(keys), flags), mode)
        except RejectedError as error:
            return [self._reject("put", error)] * len(keys)


def _own_segment(config: ReplicateConfig | None) -> int:
    return _abi.OWN_SEGMENT if getattr(config, "prefer_alloc_in_same_node", False) else 0


def _extents(views: list[memoryview]) -> tuple[list[int], list[int]]:
    return [_convert.address(view) for view in views], [view.nbytes for view in views]
