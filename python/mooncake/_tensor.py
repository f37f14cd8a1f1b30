"""Torch tensors and NumPy arrays as the library's memory, and back. Neither is imported until one is asked for."""

import ctypes
import sys
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

from . import _abi, _convert
from ._abi import TENSOR_HEADER_SIZE
from ._convert import RejectedError, Value
from ._native import lib

Tensor: TypeAlias = Any

# In the order of mooncake_dtype.
DTYPES = (
    *("float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("bool", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
)


@dataclass(slots=True)
class Memory:
    """Bytes in host or GPU memory, which stay where they are while `owner` lives."""

    address: int
    size: int
    owner: object = None


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def source(value: Value) -> Memory:
    """Returns the items in row-major order. It copies them only if they do not lie so."""
    if not is_torch(value):
        return _buffer(_convert.view(value), memoryview(value).format)
    _check_dense(value)
    value = value.detach().resolve_conj().resolve_neg()
    return _torch((value if _in_reach(value) else value.cpu()).contiguous())


def target(value: Value) -> Memory:
    """Returns memory that a read can fill in place."""
    if is_torch(value):
        _check_dense(value)
        if not _in_reach(value):
            raise RejectedError(f"cannot read into a tensor on {value.device}; give one in host or GPU memory")
        if value.is_contiguous() and not value.is_conj() and not value.is_neg():
            return _torch(value)
    else:
        view = memoryview(value)
        if view.readonly:
            raise TypeError(f"cannot read into read-only {type(value).__name__}; give a bytearray or an array")
        if view.c_contiguous:
            return _buffer(view, view.format)
    raise RejectedError("cannot read into memory that is strided or not in row-major order; give a contiguous buffer")


def slices(values: list[list[Memory]]) -> _abi.Slices:
    """Keep `values` until the call has returned."""
    addresses = [[part.address for part in parts] for parts in values]
    return _abi.Slices(*_convert.flatten(len(values), addresses, [[p.size for p in parts] for parts in values]))


def _buffer(view: memoryview, item_format: str) -> Memory:
    if item_format == "O":
        raise TypeError("an array of Python objects holds only their addresses; give one of numbers")
    return Memory(_convert.address(view), view.nbytes, view)


def _check_dense(tensor: Tensor) -> None:
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested or tensor.is_meta:
        raise RejectedError("a sparse, nested or meta tensor has no plain bytes; give a dense one")


def _in_reach(tensor: Tensor) -> bool:
    """ROCm's tensors call themselves CUDA's too."""
    return bool(tensor.device.type == "cpu" or tensor.is_cuda)


def _torch(tensor: Tensor) -> Memory:
    if tensor.is_cuda:  # The library copies on streams of its own.
        sys.modules["torch"].cuda.current_stream(tensor.device).synchronize()
    return Memory(tensor.data_ptr(), tensor.numel() * tensor.element_size(), tensor)


def encode(store: int, tensor: Tensor, shard: tuple[int, int, int] = (0, 0, 0)) -> list[Memory] | int:
    """Returns header and items, or a code. `shard` is the number of shards, this one's rank, and their dimension."""
    items, dtype = source(tensor), str(tensor.dtype).removeprefix("torch.")
    if dtype not in DTYPES:
        raise RejectedError(f"a tensor of {dtype} cannot be stored; convert it to one of {', '.join(DTYPES)}")
    shape = tuple(tensor.shape)
    described = _abi.Tensor(DTYPES.index(dtype), len(shape), shape[: _abi.MAX_DIMS], *shard)
    header = ctypes.create_string_buffer(TENSOR_HEADER_SIZE)
    code: int = lib.tensor_encode(store, described, header)
    return code or [Memory(ctypes.addressof(header), TENSOR_HEADER_SIZE, header), items]


def decode(store: int, address: int, size: int) -> _abi.Tensor | None:
    described = _abi.Tensor()
    return None if lib.tensor_decode(store, _convert.word(address), _convert.word(size), described) else described


def as_torch(described: _abi.Tensor, value: Value) -> Tensor:
    """Views the items of a whole value, which is a writable buffer or a tensor of bytes."""
    torch = import_module("torch")
    raw = value if is_torch(value) else torch.frombuffer(value, dtype=torch.uint8)
    dtype, shape = getattr(torch, DTYPES[described.dtype]), described.shape[: described.dims]
    return raw[TENSOR_HEADER_SIZE:].view(dtype).reshape(shape) if all(shape) else raw.new_empty(shape, dtype=dtype)


def as_numpy(described: _abi.Tensor, value: Value) -> Any:
    numpy, name = import_module("numpy"), DTYPES[described.dtype]
    try:
        dtype = numpy.dtype(name)
    except TypeError:
        raise RejectedError(f"NumPy has no {name}; read the value with get_tensor") from None
    return numpy.frombuffer(value, dtype, offset=TENSOR_HEADER_SIZE).reshape(described.shape[: described.dims])


def at(described: _abi.Tensor, address: int, size: int) -> Value:
    """Views memory that the caller owns, for `as_torch`."""
    if described.gpu < 0:
        return (ctypes.c_char * size).from_address(address)
    return import_module("torch").as_tensor(_DeviceBytes(address, size), device=f"cuda:{described.gpu}")


class _DeviceBytes:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
