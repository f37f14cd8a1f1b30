"""Mooncake's store API.

Failures are return values: a negative code, and one line on standard error
with cause and cure. Only arguments of the wrong type raise. Every call is safe
from any thread, and releases the GIL while it waits or copies.
"""

import atexit
import ctypes
import json
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import Any, overload

from . import _convert, _native, _setup
from ._config import ObjectDataType, ReplicateConfig, SoftPinAction, put_options
from ._convert import Key, RejectedError, Value, encode
from ._native import COPYING, SKIP_EMPTY, lib
from ._numa import bind_to_numa_node
from ._results import BufferHandle, Descriptor, MemoryDescriptor, ReplicaDescriptor, ReplicaStatus, release_with

__all__ = [
    "BufferHandle",
    "Descriptor",
    "MemoryDescriptor",
    "MooncakeDistributedStore",
    "ObjectDataType",
    "ReplicaDescriptor",
    "ReplicaStatus",
    "ReplicateConfig",
    "SoftPinAction",
    "bind_to_numa_node",
]

_stores: "weakref.WeakSet[MooncakeDistributedStore]" = weakref.WeakSet()


@atexit.register
def _close_stores() -> None:
    """Unmounts at once, and ends daemon threads' calls before the interpreter frees their buffers."""
    for store in list(_stores):
        store.close()


class MooncakeDistributedStore:
    """A client of the pool, which may also hold a segment of it. Call `setup` first."""

    # The library fails every call on handle 0, so the methods need no check of their own.
    _handle = 0

    @overload
    def setup(self, config: Mapping[str, object]) -> int: ...

    @overload
    def setup(
        self,
        local_hostname: str,
        metadata_server: str,
        global_segment_size: int,
        local_buffer_size: int,
        protocol: str,
        rdma_devices: str,
        master_server_addr: str,
        engine: None = None,
        enable_ssd_offload: bool = False,
        ssd_offload_path: str = "",
        tenant_id: str = "default",
        enable_client_http_server: bool = False,
        client_http_port: int = 9300,
    ) -> int: ...

    def setup(self, *args: Any, **kwargs: Any) -> int:
        """Joins the pool and gives 0. Takes the settings one by one, or as a dict with the same names."""
        try:
            settings = _setup.as_pairs(args, kwargs)
            if self._handle:
                raise RejectedError("the store is already set up; close it first, or make another")
        except RejectedError as error:
            return self._reject("setup", error)
        handle = self._handle = lib.create()
        _stores.add(self)
        codes: list[int] = []
        # Python runs signal handlers only between calls. Waiting for a thread
        # lets Ctrl-C through, and closing then ends the library's retries.
        worker = threading.Thread(target=lambda: codes.append(lib.setup(handle, settings)), daemon=True)
        try:
            worker.start()
            while worker.is_alive():
                # A signal that lands just before the wait, or on another thread, does not end it.
                worker.join(0.05)
        finally:
            if codes != [0]:
                self.close()
        return codes[0]

    def close(self) -> int:
        """Ends the calls in flight and takes this store's segment out of the pool. `setup` may follow."""
        handle, self._handle = self._handle, 0
        if handle:
            lib.close(handle)
        return 0

    def __del__(self) -> None:
        self.close()

    def __reduce__(self) -> str:
        """A copy would close the original's handle when collected."""
        raise TypeError("a store cannot be copied or pickled; set up another where it is needed")

    def health_check(self) -> int:
        """Gives 0 if healthy, 1 if not set up, and 2 if the master is unreachable."""
        code = lib.ping(self._handle) if self._handle else _native.INVALID
        return {0: 0, _native.INVALID: 1}.get(code, 2)

    def get_hostname(self) -> str:
        """Gives the name of this store's segment, host:port."""
        name = ctypes.create_string_buffer(1024)
        lib.name(self._handle, name, len(name))
        return name.value.decode()

    def register_buffer(self, buffer_ptr: int, size: int) -> int:
        """Announces memory that the pointer calls will use."""
        return int(lib.register(self._handle, index(buffer_ptr), index(size)))

    def unregister_buffer(self, buffer_ptr: int) -> int:
        return int(lib.unregister(self._handle, index(buffer_ptr)))

    # Writes. Each gives 0 once the key has a value; if it had one before, that one stays.

    def put(self, key: Key, value: Value, config: ReplicateConfig | None = None) -> int:
        """Stores the bytes of any object with the buffer protocol."""
        if isinstance(value, bytes):
            return self._put_one(key, value, len(value), config, COPYING)
        view = _convert.view(value)
        return self._put_one(key, _convert.address(view), view.nbytes, config, COPYING)

    def put_from(self, key: Key, buffer_ptr: int, size: int, config: ReplicateConfig | None = None) -> int:
        return self._put_one(key, index(buffer_ptr), index(size), config, SKIP_EMPTY)

    def put_parts(self, key: Key, *parts: Value, config: ReplicateConfig | None = None) -> int:
        """Stores the parts, joined."""
        views = [_convert.view(part) for part in parts]
        if any(view.ndim != 1 or view.itemsize != 1 for view in views):
            raise RuntimeError("each part must be 1-D bytes; pass memoryview(part).cast('B')")
        addresses, sizes = _extents(views)
        return self._put(
            [key], lambda: _native.Slices(*_convert.flatten(1, [addresses], [sizes])), config, COPYING | SKIP_EMPTY
        )[0]

    def put_batch(self, keys: Sequence[Key], values: Sequence[Value], config: ReplicateConfig | None = None) -> int:
        """Gives 0, or the first failure's code."""
        views = [_convert.view(value) for value in values]
        try:
            slices = _convert.slices(len(keys), *_extents(views))
        except RejectedError as error:
            return self._reject("put", error)
        return next(filter(None, self._put(keys, lambda: slices, config, COPYING)), 0)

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
        same_node = self._handle and getattr(config, "prefer_alloc_in_same_node", False)
        return self._put(
            keys,
            lambda: _native.Slices(*_convert.flatten(len(keys), all_buffer_ptrs, all_sizes)),
            config,
            own_segment=self.get_hostname() if same_node else None,
        )

    def _put_one(self, key: Key, source: int | bytes, size: int, config: ReplicateConfig | None, mode: int) -> int:
        key = encode(key)
        try:
            options = put_options(config)
        except RejectedError as error:
            return self._reject("put", error)
        code: int = lib.py_put_one(self._handle, key, len(key), source, size, options, mode)
        return code

    def _put(
        self,
        keys: Sequence[Key],
        slices: Callable[[], _native.Slices],
        config: ReplicateConfig | None,
        mode: int = 0,
        own_segment: str | None = None,
    ) -> list[int]:
        try:
            return self._batch(lib.py_put, keys, slices(), put_options(config, own_segment), mode)
        except RejectedError as error:
            return [self._reject("put", error)] * len(keys)

    # Reads into new objects.

    def get(self, key: Key, /) -> bytes:
        """Gives the value, or b"" on a miss or any failure."""
        key, values = encode(key), [b""]
        lib.py_get_value(self._handle, key, len(key), values)
        return values[0]

    def get_batch(self, keys: Sequence[Key], /) -> list[bytes]:
        names = _convert.strings(keys)
        values = [b""] * names.count
        lib.py_get_values(self._handle, names, values, None)
        return values

    def batch_get_buffer(self, keys: Sequence[Key], /) -> list[BufferHandle | None]:
        store, names = self._handle, _convert.strings(keys)
        handles: list[BufferHandle | None] = [None] * names.count
        try:
            lib.py_get_values(store, names, handles, id(BufferHandle))
        finally:
            for handle in filter(None, handles):
                release_with(handle, store)
        return handles

    # Reads into the caller's memory. Each gives the number of bytes read, or a code.

    def get_into(self, key: Key, buffer_ptr: int, size: int) -> int:
        key = encode(key)
        read: int = lib.py_get_one(self._handle, key, len(key), index(buffer_ptr), index(size))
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
            slices = _native.Slices(*_convert.flatten(len(keys), all_buffer_ptrs, all_sizes))
        except RejectedError as error:
            return [self._reject("get", error)] * len(keys)
        return self._batch(lib.get, keys, slices, None)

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
        options = _native.GetOptions(ctypes.sizeof(_native.GetOptions), _native.IN_SESSION, offsets)
        return self._batch(lib.get, keys, _native.Slices(*slices), options)

    def batch_get_session_end(self, keys: Sequence[Key]) -> int:
        return min(self._batch(lib.session_end, keys), default=0)

    # Lookup and removal.

    def is_exist(self, key: Key, /) -> int:
        """Gives 1, 0, or a negative code."""
        key = encode(key)
        found: int = lib.py_exists_one(self._handle, key, len(key))
        return found

    def batch_is_exist(self, keys: Sequence[Key]) -> list[int]:
        return self._batch(lib.exists, keys)

    def get_size(self, key: Key, /) -> int:
        return self._batch(lib.sizes, (key,))[0]

    def batch_get_replica_desc(self, keys: Sequence[Key]) -> dict[Key, list[ReplicaDescriptor]]:
        """Leaves out the keys that are missing."""
        names = _convert.strings(keys)
        results = _convert.results(names.count)
        text = lib.py_describe(self._handle, names, results.buffer_info()[0])
        if not text:
            return {}
        try:
            described = json.loads(ctypes.string_at(text))
        finally:
            lib.py_free(text)
        return {
            key: [ReplicaDescriptor(MemoryDescriptor(Descriptor(**fields))) for fields in replicas]
            for key, replicas in zip(keys, described, strict=True)
            if replicas
        }

    def remove(self, key: Key, force: bool = False) -> int:
        """A key that was read lately has a lease, and gives -706 unless forced."""
        return self._batch(lib.remove, (key,), bool(force))[0]

    def remove_all(self, force: bool = False) -> int:
        """Gives how many keys were removed."""
        return int(lib.remove_all(self._handle, bool(force)))

    def _batch(self, function: Callable[..., int], keys: Sequence[Key], *arguments: object) -> list[int]:
        names = _convert.strings(keys)
        results = _convert.results(names.count)
        function(self._handle, names, *arguments, results.buffer_info()[0])
        return results.tolist()

    def _reject(self, call: str, error: RejectedError) -> int:
        return int(lib.py_reject(self._handle, call.encode(), str(error).encode()))


def _extents(views: list[memoryview]) -> tuple[list[int], list[int]]:
    return [_convert.address(view) for view in views], [view.nbytes for view in views]
