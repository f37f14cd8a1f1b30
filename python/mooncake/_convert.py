"""Turns Python arguments into the library's arrays, a whole list at a time."""

import ctypes
import struct
from array import array
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from operator import index
from typing import Any, TypeAlias

from ._abi import Slices, Strings
from ._native import lib

Key: TypeAlias = str | bytes
# Any object with the buffer protocol; Python has no type for that before 3.12.
Value: TypeAlias = Any

WORD = struct.calcsize("N")


class RejectedError(Exception):
    """Arguments of the right types that make no sense. Callers turn it into -600."""


def encode(key: Key) -> bytes:
    if isinstance(key, str):
        return key.encode()
    if isinstance(key, bytes):
        return key
    raise TypeError(f"a key must be str or bytes, not {type(key).__name__}")


def c_string(text: Key) -> bytes:
    if b"\0" in (encoded := encode(text)):
        raise RejectedError("a name or a setting holds a NUL character; remove it")
    return encoded


def int64(number: int) -> int:
    """ctypes would wrap a number that is out of range; clamped, it is still refused or as good as endless."""
    return max(-(2**63), min(index(number), 2**63 - 1))


def word(number: int) -> int:
    """Returns an address, a size or an id. ctypes would wrap one that does not fit, and so make another of it.

    A small negative one passes, since the library refuses that with a code.
    """
    if not -(2**63) <= (number := index(number)) < 2**64:
        raise TypeError(f"addresses, sizes and ids must fit 64 bits, not {number}")
    return number


def listed(keys: Iterable[Key]) -> list[Key]:
    if isinstance(keys, (str, bytes)):
        raise TypeError("expected a list of keys, not one key")
    return list(keys)


def words(*rows: Collection[int]) -> bytes:
    """Lays the rows end to end."""
    try:
        packed: bytes = lib.py_words(list(rows))
        return packed
    except (SystemError, TypeError, OverflowError):  # Only lists of plain ints take the quick way.
        numbers = list(chain.from_iterable(rows))
    try:
        return struct.pack(f"{len(numbers)}N", *numbers)
    except struct.error as error:
        raise TypeError(f"addresses, sizes and offsets must be ints of 0 or more: {error}") from None


def strings(keys: Sequence[Key]) -> Strings:
    if type(keys) is not list:
        keys = listed(keys)
    try:
        packed = lib.py_strings(keys, False)
    except TypeError:
        packed = lib.py_strings([encode(key) for key in keys], True)
    # The structure lies in one bytearray with its arrays, which from_buffer keeps alive.
    return Strings.from_buffer(packed)


def slices(count: int, addresses: Sequence[int], sizes: Sequence[int]) -> Slices:
    """Describes one slice for each of `count` keys."""
    if not count == len(addresses) == len(sizes):
        raise RejectedError(
            f"{count} keys came with {len(addresses)} buffers and {len(sizes)} sizes; pass lists of one length"
        )
    return Slices(None, words(addresses), words(sizes))


def flatten(count: int, *columns: Sequence[Sequence[int]]) -> list[bytes]:
    """Returns each key's number of slices, then each column's lists laid end to end."""
    counts = list(map(len, columns[0]))
    if len(counts) != count or any(list(map(len, column)) != counts for column in columns[1:]):
        raise RejectedError(
            f"the nested lists differ in length; for each of the {count} keys, pass lists with one entry per slice"
        )
    return [words(counts), *(words(*column) for column in columns)]


_ZERO = array("q", [0])


def results(count: int) -> "array[int]":
    return _ZERO * count


class _PyBuffer(ctypes.Structure):
    """Py_buffer, whose ten other fields take nine words."""

    _fields_ = (("buf", ctypes.c_size_t), ("rest", ctypes.c_size_t * 9))


_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_PyBuffer), ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.POINTER(_PyBuffer))(("PyBuffer_Release", ctypes.pythonapi))


def view(value: Value) -> memoryview:
    """Returns the value's bytes in order. While the view lives, they cannot move."""
    whole = memoryview(value)
    return whole if whole.c_contiguous else memoryview(whole.tobytes())


def address(contiguous: Value) -> int:
    """Works on read-only memory too, which ctypes' own from_buffer refuses."""
    buffer = _PyBuffer()
    _get_buffer(contiguous, buffer, 0)
    start: int = buffer.buf
    _release_buffer(buffer)
    return start
