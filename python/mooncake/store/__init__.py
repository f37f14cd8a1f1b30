"""Mooncake's store API.

Failures are return values: a negative code, and one line on standard error
with cause and cure. Only arguments of the wrong type raise. Every call is safe
from any thread, and releases the GIL while it waits or copies.
"""

# This is a folder because a folder outranks the store.so of Mooncake's own wheel:
# even if that wheel was installed later, this runs and says that they clash.

from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import TYPE_CHECKING, Any, overload

from .. import _abi, _not_offered, _results, _setup
from .._config import ExistOptions, ObjectDataType, ReplicateConfig, SoftPinAction, check_exist_options
from .._convert import Key, RejectedError, encode, listed, word
from .._native import lib
from .._numa import bind_to_numa_node
from .._results import BufferHandle, Descriptor, DiskDescriptor, MemoryDescriptor, ReplicaDescriptor, ReplicaStatus
from ._allocator import MooncakeHostMemAllocator
from ._manage import Management, QueryTaskResponse, TaskStatus, TaskType
from ._reads import RangedReadSnapshot
from ._tensors import Tensors

__all__ = [
    "BufferHandle",
    "Descriptor",
    "DiskDescriptor",
    "ExistOptions",
    "MemoryDescriptor",
    "MooncakeDistributedStore",
    "MooncakeHostMemAllocator",
    "ObjectDataType",
    "QueryTaskResponse",
    "RangedReadSnapshot",
    "ReplicaDescriptor",
    "ReplicaStatus",
    "ReplicateConfig",
    "SoftPinAction",
    "TaskStatus",
    "TaskType",
    "bind_to_numa_node",
]

# Mooncake's module has the members of these too.
for _enum in ObjectDataType, ReplicaStatus, TaskType, TaskStatus:
    globals().update(_enum.__members__)


class MooncakeDistributedStore(Tensors, Management):
    """A client of the pool, which may also hold a segment of it. Call `setup` first."""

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
        engine: object = None,
        enable_ssd_offload: bool = False,
        ssd_offload_path: str = "",
        tenant_id: str = "default",
        enable_client_http_server: bool = False,
        client_http_port: int = 9300,
        enable_embedded_master: bool = False,
    ) -> int: ...

    def setup(self, *args: Any, **kwargs: Any) -> int:
        """Joins the pool and gives 0. Takes the settings one by one, or as a dict with the same names."""
        try:
            settings, engine = _setup.settings(args, kwargs)
        except RejectedError as error:
            return self._reject("setup", error)
        if (code := self._join(lib.setup, settings)) == 0:
            self._engine = engine
        return code

    def setup_dummy(self, mem_pool_size: int, local_buffer_size: int, server_address: str) -> int:
        """Joins the pool of the mooncake_client at that address, with no segment. Puts prefer that holder's."""
        index(mem_pool_size)  # No pool is shared with the holder, since bytes go straight into its segment.
        settings = {"client_server_address": encode(server_address), "local_buffer_size": index(local_buffer_size)}
        return self._join(lib.setup_beside, settings)

    def _join(self, setup: Callable[..., int], settings: Mapping[str, object]) -> int:
        try:
            return self._set_up(lib.create, setup, settings)[0]
        except RejectedError as error:
            return self._reject("setup", error)

    def close(self) -> int:
        """Ends the calls in flight and takes this store's segments out of the pool. `setup` may follow."""
        self._close()
        return 0

    def health_check(self) -> int:
        """Gives 0 if healthy, 1 if not set up, and 2 if the master is unreachable."""
        code = lib.ping(self._handle) if self._handle else _abi.INVALID
        return {0: 0, _abi.INVALID: 1}.get(code, 2)

    def get_hostname(self) -> str:
        """Gives the name of this store's segment, host:port."""
        return self._text(lib.name)

    def register_buffer(self, buffer_ptr: int, size: int) -> int:
        """Announces memory that the pointer calls will use."""
        return int(lib.register(self._handle, word(buffer_ptr), word(size)))

    def unregister_buffer(self, buffer_ptr: int) -> int:
        return int(lib.unregister(self._handle, word(buffer_ptr)))

    # Lookup and removal.

    def is_exist(self, key: Key, options: ExistOptions | None = None) -> int:
        """Gives 1, 0, or a negative code. Only 1 is true as a condition."""
        if options:
            check_exist_options(options)
        key = encode(key)
        found: int = lib.py_exists_one(self._handle, key, len(key))
        return found if found >= 0 else _results.FailedCheck(found)

    def batch_is_exist(self, keys: Sequence[Key], options: ExistOptions | None = None) -> list[int]:
        if options:
            check_exist_options(options)
        return self._batch(lib.exists, keys)

    def probe_key(self, key: Key) -> int:
        [found] = self._batch(lib.peek, (key,))
        return found if found >= 0 else _results.FailedCheck(found)

    def batch_probe_key(self, keys: Sequence[Key], policy: str = "none", candidate_size: int = 1) -> list[int]:
        """`batch_is_exist` without a lease. "LastHitOnly" leases the last whole group of `candidate_size` keys."""
        if policy == "none":
            return self._batch(lib.peek, keys)
        if policy != "LastHitOnly":
            raise ValueError(f'there is no policy {policy!r}; give "none" or "LastHitOnly"')
        keys = listed(keys)
        if candidate_size < 1 or len(keys) % candidate_size:
            error = RejectedError(f"{len(keys)} keys do not make groups of {candidate_size}; change candidate_size")
            return [self._reject("probe", error)] * len(keys)
        found, whole = self._batch(lib.peek, keys), [1] * candidate_size
        for start in reversed(range(0, len(keys), candidate_size)):
            if found[group := slice(start, start + candidate_size)] == whole:
                found[group] = self._batch(lib.exists, keys[group])
                if found[group] == whole:  # Otherwise one has been evicted since.
                    break
        return found

    def get_size(self, key: Key, /) -> int:
        return self._batch(lib.sizes, (key,))[0]

    def remove(self, key: Key, force: bool = False) -> int:
        """A key that was read lately has a lease, and gives -706 unless forced."""
        return self._batch(lib.remove, (key,), bool(force))[0]

    def batch_remove(self, keys: Sequence[Key], force: bool = False) -> list[int]:
        return self._batch(lib.remove, keys, bool(force))

    def remove_by_regex(self, regex_pattern: Key, force: bool = False) -> int:
        """Removes the keys in which the pattern finds a match, and gives how many. It has RE2's syntax."""
        pattern = encode(regex_pattern)
        return int(lib.remove_matching(self._handle, pattern, len(pattern), bool(force)))

    def remove_all(self, force: bool = False) -> int:
        """Gives how many keys were removed."""
        return int(lib.remove_all(self._handle, bool(force)))

    if not TYPE_CHECKING:  # where it would make every name valid

        def __getattr__(self, name: str) -> object:
            raise _not_offered.missing(f"{type(self).__name__!r} object", name, _not_offered.METHODS)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _not_offered.missing(f"module {__name__!r}", name, _not_offered.IN_STORE_MODULE)
