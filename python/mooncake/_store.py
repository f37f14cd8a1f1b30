"""The store's own Python API."""

import ctypes
import math
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import accumulate, count, pairwise, takewhile
from operator import index
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from . import _abi, _convert, _tensor
from ._config import ReplicateConfig, put_options
from ._convert import Key, RejectedError, Value, encode
from ._errors import MISSES, BusyError, InvalidError, MissingKeyError, failure
from ._handle import Handle
from ._native import lib
from ._tensor import Memory, Tensor

Pin: TypeAlias = Literal["hard", "soft"] | None
T = TypeVar("T")


class HostPrefix(NamedTuple):
    """How many leading keys a host has: in memory or on disk, and in each alone."""

    blocks: int
    memory: int
    disk: int


class Prefix(NamedTuple):
    """How many leading keys can be read, and the hosts that have the first, those with the most blocks first."""

    blocks: int
    hosts: dict[str, HostPrefix]


class Store(Handle):
    """A client of the pool. It raises a `StoreError` for a failure, and is safe from any thread.

    A value is any buffer, NumPy array or torch tensor, in host or GPU memory.
    """

    def __init__(
        self,
        master: str | Sequence[str] = "127.0.0.1:50051",
        *,
        segment_size: int | str = 0,
        host: str = "0.0.0.0",
        protocol: Literal["tcp", "rdma"] = "tcp",
        devices: str | Sequence[str] = (),
        tenant: str = "default",
    ) -> None:
        """Joins a pool, and lends it `segment_size` of memory. Peers reach this process at `host`."""
        settings = {
            "master_server_addr": master,
            "global_segment_size": segment_size,
            "local_hostname": host,
            "protocol": protocol,
            "rdma_devices": devices,
            "tenant_id": tenant,
        }
        self._join(lib.setup, settings)

    @classmethod
    def local(cls, size: int | str = "1GB") -> "Store":
        """Starts a pool of that size with its master in this process. All of it goes on `close`."""
        store = cls.__new__(cls)
        store._join(lib.setup_local, {"global_segment_size": size})
        return store

    def _join(self, setup: Any, settings: Mapping[str, object]) -> None:
        with _refusing():
            code, reason = self._set_up(lib.create_strict, setup, settings)
        if code:
            raise failure(code, reason)

    def close(self) -> None:
        """Ends the calls in flight, and takes this store's memory out of the pool."""
        self._close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.name} of {self.master}>" if self._handle else "<Store, closed>"

    @property
    def name(self) -> str:
        """This store's host:port, which names its segment."""
        with self._calling():
            return self._text(lib.name)

    @property
    def master(self) -> str:
        """The address at which another `Store` joins this pool."""
        with self._calling():
            return self._text(lib.masters)

    # Writes. A key keeps its first value, unless `replace` is set.

    def put(self, key: Key, value: Value, *, replace: bool = False, replicas: int = 1, pin: Pin = None) -> None:
        """Stores the value's bytes, in row-major order."""
        self.put_many({key: value}, replace=replace, replicas=replicas, pin=pin)

    def put_many(
        self, values: Mapping[Any, Value], *, replace: bool = False, replicas: int = 1, pin: Pin = None
    ) -> None:
        """Stores a batch. If it raises, other keys may have been stored."""
        with self._calling():
            self._put(list(values), [[_tensor.source(value)] for value in values.values()], replace, replicas, pin)

    def put_tensor(
        self, key: Key, tensor: Tensor, *, replace: bool = False, replicas: int = 1, pin: Pin = None
    ) -> None:
        """Stores a torch tensor or a NumPy array with its dtype and shape, for `get_tensor` and `get_array`."""
        if not hasattr(tensor, "dtype"):
            raise TypeError(f"expected a torch tensor or a NumPy array, not {type(tensor).__name__}")
        with self._calling():
            parts = _tensor.encode(self._handle, tensor)
            if isinstance(parts, int):
                raise failure(parts)
            self._put([key], [parts], replace, replicas, pin)

    def _put(self, keys: list[Key], values: list[list[Memory]], replace: bool, replicas: int, pin: Pin) -> None:
        if pin not in ("hard", "soft", None):
            raise RejectedError(f'pin is {pin!r}; give "hard", "soft" or None')
        config = ReplicateConfig(replicas, with_hard_pin=pin == "hard")
        config.with_soft_pin = pin == "soft"
        options = put_options(config, len(keys), _abi.REPLACE if replace else 0)
        for code in self._batch(lib.py_put, keys, _tensor.slices(values), options, 0):
            _checked(code)

    # Reads. A miss gives None or raises MissingKeyError; an outage always raises UnavailableError.

    def get(self, key: Key, default: T | None = None) -> bytes | T | None:
        [value] = self.get_many([key])
        return default if value is None else value

    def __getitem__(self, key: Key) -> bytes:
        return _present(key, self.get_many([key])[0])

    def get_many(self, keys: Iterable[Key]) -> list[bytes | None]:
        with self._calling():
            keys = _convert.listed(keys)
            values: list[bytes | None] = [None] * len(keys)
            _found(self._read_new(keys, values))
            return values

    def get_into(self, key: Key, out: Value, *, offset: int | None = None) -> int:
        """Reads the value into the start of `out` or, given an offset, fills `out` from there. Returns the count."""
        if offset is None:
            return _present(key, self.get_many_into({key: out})[0])
        with self._calling():
            if index(offset) < 0:
                raise RejectedError(f"the offset is {offset}; give 0 or more")
            into = [[_tensor.target(out)]]
            options = _abi.GetOptions(ctypes.sizeof(_abi.GetOptions), 0, _convert.words([offset]))
            return _present(key, _found(self._batch(lib.get, [key], _tensor.slices(into), options))[0])

    def get_many_into(self, outs: Mapping[Any, Value]) -> list[int | None]:
        """Reads each key's value into its buffer. Returns the bytes read, or None for a miss."""
        with self._calling():
            into = [[_tensor.target(out)] for out in outs.values()]
            return _found(self._batch(lib.get, list(outs), _tensor.slices(into), None))

    def get_array(self, key: Key) -> Any:
        """Returns what `put_tensor` stored, as a NumPy array."""
        with self._calling():
            return _tensor.as_numpy(*self._read_tensor(key))

    def get_tensor(self, key: Key, device: Any = "cpu") -> Tensor:
        """Returns what `put_tensor` stored, as a torch tensor. For a GPU it is read straight there."""
        torch = import_module("torch")
        with self._calling():
            if torch.device(device).type != "cuda":
                return _tensor.as_torch(*self._read_tensor(key)).to(device)
            while True:
                raw = torch.empty(self.size(key), dtype=torch.uint8, device=device)
                try:
                    size = self.get_into(key, raw)
                    return _tensor.as_torch(self._decode(raw.data_ptr(), size), raw[:size])
                except InvalidError:
                    if self.size(key) <= len(raw):  # Otherwise a larger value has replaced it meanwhile.
                        raise

    def _read_tensor(self, key: Key) -> tuple[_abi.Tensor, bytearray]:
        values = [bytearray()]
        size = _present(key, _found(self._read_new([key], values, bytearray))[0])
        return self._decode(_convert.address(values[0]), size), values[0]

    def _decode(self, address: int, size: int) -> _abi.Tensor:
        if described := _tensor.decode(self._handle, address, size):
            return described
        raise failure(_abi.INVALID)

    @contextmanager
    def registered(self, buffer: Value) -> Iterator[Value]:
        """Within the block, RDMA moves bytes straight to and from any part of the buffer."""
        with self._calling():
            memory = _tensor.target(buffer)
            _checked(lib.register(self._handle, memory.address, memory.size))
        try:
            yield buffer
        finally:
            if self._handle:
                lib.unregister(self._handle, memory.address)

    # Lookup and removal.

    def __contains__(self, key: Key) -> bool:
        with self._calling():
            return _found(self._batch(lib.sizes, [key])) != [None]

    def size(self, key: Key) -> int:
        """Returns how many bytes the key's value has."""
        with self._calling():
            return _present(key, _found(self._batch(lib.sizes, [key]))[0])

    def count_leading(self, keys: Iterable[Key]) -> int:
        """Returns how many keys can be read before the first that cannot: the cached prefix of a prompt."""
        with self._calling():
            return _checked(lib.count_leading(self._handle, _convert.strings(_convert.listed(keys))))

    def query_prefix(self, keys: Iterable[Key]) -> Prefix:
        """`count_leading` without a lease, and for each host too: where a router should send the prompt."""
        with self._calling():
            found = ctypes.POINTER(_abi.HostPrefix)()
            try:
                blocks = _checked(lib.query_prefix(self._handle, _convert.strings(_convert.listed(keys)), found))
                listed = takewhile(lambda h: h.host is not None, (found[i] for i in count()))
                return Prefix(blocks, {h.host.decode(): HostPrefix(h.blocks, h.memory, h.disk) for h in listed})
            finally:
                lib.free(found)

    def pin(self, keys: Iterable[Key], seconds: float) -> list[bool]:
        """Has stored values evicted last for so long, or with 0 no longer. Returns whether each key had a value."""
        with self._calling():
            if not 0 <= seconds < math.inf:
                raise RejectedError(f"the term is {seconds} seconds; give 0 or more")
            results = self._batch(lib.pin, _convert.listed(keys), _convert.int64(math.ceil(1000 * seconds)))
            return [result is not None for result in _found(results)]

    def keys(self, prefix: Key = "") -> list[Key]:
        """Returns the keys that start with the prefix, sorted. A key that is not UTF-8 comes as bytes."""
        with self._calling():
            prefix, found = encode(prefix), ctypes.POINTER(_abi.Strings)()
            try:
                _checked(lib.keys(self._handle, prefix, len(prefix), found))
                lengths = struct.unpack(f"{found[0].count}N", found[0].lengths[: found[0].count * _convert.WORD])
                joined = found[0].bytes[: sum(lengths)]
            finally:
                lib.free(found)
        return [_decoded(joined[start:end]) for start, end in pairwise(accumulate(lengths, initial=0))]

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    def remove(self, key: Key, *, force: bool = False) -> bool:
        """Returns whether the key had a value. One that was looked up lately raises BusyError, unless forced."""
        with self._calling():
            results = self._batch(lib.remove, [key], bool(force))
            if results == [_abi.NOT_READY]:
                raise BusyError(f"{key!r} is being written; try again when that has ended")
            return _found(results) != [None]

    def clear(self, *, force: bool = False) -> int:
        """Removes the tenant's keys, those looked up lately only if forced. Returns how many went."""
        with self._calling():
            return _checked(lib.remove_all(self._handle, bool(force)))

    def _calling(self) -> "_refusing":
        if not self._handle:
            raise InvalidError("the store is closed; make another")
        return _refusing()


class _refusing:
    """Turns a refusal of the conversions into this API's error."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RejectedError):
            raise InvalidError(str(error)) from None


def _found(results: list[int]) -> list[int | None]:
    """Raises the first failure that is no miss."""
    for code in results:
        if code < 0 and code not in MISSES:
            raise failure(code)
    return [None if code < 0 else code for code in results]


def _checked(result: int) -> int:
    if result < 0:
        raise failure(result)
    return result


def _present(key: Key, found: T | None) -> T:
    if found is None:
        raise MissingKeyError(key)
    return found


def _decoded(key: bytes) -> Key:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return key
