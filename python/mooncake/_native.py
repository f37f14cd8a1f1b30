"""Loads libmooncake and declares its functions.

The Go runtime starts when the library loads and does not survive a fork, so
nothing is loaded until the first call that needs it.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, py_object
from pathlib import Path
from typing import Any

from ._rival import refuse_a_shared_folder

refuse_a_shared_folder()

PATH = Path(__file__).parent / "lib" / "libmooncake.so"

# From mooncake.h.
INVALID, NOT_READY = -600, -703
HARD_PIN, SOFT_PIN, REPLACE, END_SOFT_PIN, OWN_SEGMENT = 1, 2, 4, 8, 16
HEADER_SIZE, MAX_DIMS = 304, 8
IN_SESSION = 1

# From bridge.h.
COPYING, HOLDING, SKIP_EMPTY = 1, 2, 4

# Input arrays are declared as c_char_p: Python packs them into bytes, which
# ctypes passes as they are and keeps alive as long as the structure. A Strings
# lies in one bytearray with its arrays, which from_buffer keeps alive.


class Strings(ctypes.Structure):
    _fields_ = (("count", c_size_t), ("bytes", c_char_p), ("lengths", c_char_p))


class Slices(ctypes.Structure):
    _fields_ = (("counts", c_char_p), ("addresses", c_char_p), ("sizes", c_char_p))


class PutOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("replicas", c_int32),
        ("flags", c_uint32),
        ("soft_pin_ttl_ms", c_int64),
        ("preferred_segments", Strings),
        ("groups", POINTER(Strings)),
    )


class GetOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("flags", c_uint64),
        ("offsets", c_char_p),
        ("allocate", c_void_p),
        ("context", c_void_p),
    )


class StringsResult(ctypes.Structure):
    """Strings that the library made, which a c_char_p would cut at the first NUL."""

    _fields_ = (("count", c_size_t), ("bytes", POINTER(ctypes.c_char)), ("lengths", POINTER(ctypes.c_char)))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", c_int32),
        ("dims", c_int32),
        ("shape", c_int64 * MAX_DIMS),
        ("shards", c_int32),
        ("rank", c_int32),
        ("split_dim", c_int32),
        ("gpu", c_int32),
    )


class Replica(ctypes.Structure):
    _fields_ = (("size", c_int64), ("offset", c_int64), ("segment", c_char_p))


class TaskId(ctypes.Structure):
    _fields_ = (("first", c_uint64), ("second", c_uint64))


class Task(ctypes.Structure):
    _fields_ = (
        ("is_move", c_int32),
        ("status", c_int32),
        ("created_ms", c_int64),
        ("updated_ms", c_int64),
        ("holder", c_char_p),
        ("message", c_char_p),
    )


_STORE, _KEYS, _RESULTS = c_uint64, POINTER(Strings), c_void_p

# The result type, then the argument types, by name without "mooncake_".
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "engine_open": (c_uint64, c_char_p, c_char_p, c_char_p, c_char_p),
    "engine_close": (None, c_uint64),
    "engine_port": (c_int, c_uint64),
    "engine_register": (c_int, c_uint64, c_size_t, c_char_p, c_char_p),
    "engine_unregister": (c_int, c_uint64, c_size_t, c_char_p),
    "engine_allocate": (c_void_p, c_uint64, c_size_t),
    "engine_free": (c_int, c_uint64, c_void_p),
    "engine_transfer": (c_int, c_uint64, c_int, c_char_p, c_size_t, c_char_p, c_char_p, c_char_p),
    "engine_submit": (c_uint64, c_uint64, c_int, c_char_p, c_size_t, c_char_p, c_char_p, c_char_p),
    "engine_result": (c_int, c_uint64, c_uint64, c_int),
    "engine_probe": (c_int, c_uint64, c_char_p, POINTER(c_uint64)),
    "py_engine_copy": (c_int, c_uint64, c_void_p, c_void_p, c_size_t),
    "py_engine_reject": (c_int, c_uint64, c_char_p, c_char_p),
    "create": (_STORE,),
    "setup": (c_int, _STORE, POINTER(c_char_p)),
    "create_strict": (_STORE,),
    "setup_local": (c_int, _STORE, POINTER(c_char_p)),
    "setup_beside": (c_int, _STORE, POINTER(c_char_p)),
    "close": (None, _STORE),
    "last_error": (c_char_p,),
    "free": (None, c_void_p),
    "masters": (c_int, _STORE, c_char_p, c_size_t),
    "name": (c_int, _STORE, c_char_p, c_size_t),
    "ping": (c_int, _STORE),
    "register": (c_int, _STORE, c_void_p, c_size_t),
    "unregister": (c_int, _STORE, c_void_p),
    "get": (c_int, _STORE, _KEYS, POINTER(Slices), POINTER(GetOptions), _RESULTS),
    "session_start": (c_int, _STORE, _KEYS, _RESULTS),
    "session_end": (c_int, _STORE, _KEYS, _RESULTS),
    "exists": (c_int, _STORE, _KEYS, _RESULTS),
    "peek": (c_int, _STORE, _KEYS, _RESULTS),
    "sizes": (c_int, _STORE, _KEYS, _RESULTS),
    "remove": (c_int, _STORE, _KEYS, c_int, _RESULTS),
    "remove_all": (c_int64, _STORE, c_int),
    "remove_matching": (c_int64, _STORE, c_char_p, c_size_t, c_int),
    "get_ranges": (c_int, _STORE, _KEYS, c_char_p, _RESULTS),
    "upload_start": (c_int, _STORE, _KEYS, c_char_p, POINTER(PutOptions), _RESULTS),
    "upload_write": (c_int, _STORE, _KEYS, POINTER(Slices), c_char_p, _RESULTS),
    "upload_commit": (c_int, _STORE, _KEYS, _RESULTS),
    "upload_abort": (c_int, _STORE, _KEYS, _RESULTS),
    "tensor_encode": (c_int, _STORE, POINTER(Tensor), c_void_p),
    "tensor_decode": (c_int, _STORE, c_void_p, c_size_t, POINTER(Tensor)),
    "count_leading": (c_int64, _STORE, _KEYS),
    "keys": (c_int, _STORE, c_char_p, c_size_t, POINTER(POINTER(StringsResult))),
    "replicas": (c_int, _STORE, _KEYS, POINTER(POINTER(Replica)), _RESULTS),
    "clear_replicas": (c_int, _STORE, _KEYS, c_char_p, _RESULTS),
    "copy": (c_int, _STORE, c_char_p, c_size_t, _KEYS, POINTER(TaskId)),
    "move": (c_int, _STORE, c_char_p, c_size_t, c_char_p, c_char_p, POINTER(TaskId)),
    "query_task": (c_int, _STORE, TaskId, POINTER(POINTER(Task))),
    "mount": (c_int, _STORE, c_int64, c_char_p, c_int64, POINTER(c_uint64)),
    "unmount": (c_int, _STORE, c_uint64, c_int64),
    "py_strings": (py_object, py_object, c_int),
    "py_put": (c_int, _STORE, _KEYS, POINTER(Slices), POINTER(PutOptions), c_int, _RESULTS),
    "py_put_one": (c_int, _STORE, c_char_p, c_size_t, c_void_p, c_size_t, POINTER(PutOptions), c_int),
    "py_get_one": (c_int64, _STORE, c_char_p, c_size_t, c_void_p, c_size_t),
    "py_exists_one": (c_int64, _STORE, c_char_p, c_size_t),
    "py_get_values": (None, _STORE, _KEYS, py_object, c_void_p, c_int, _RESULTS),
    "py_get_value": (None, _STORE, c_char_p, c_size_t, py_object),
    "py_release": (None, _STORE, c_size_t),
    "py_reject": (c_int, _STORE, c_char_p, c_char_p),
}


class _Library:
    """Has the library's functions as attributes, each bound at its first use."""

    def __getattr__(self, name: str) -> Any:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        if not PATH.exists():
            raise ImportError(f"{PATH} is missing; install the package with `pip install .`, which builds it")
        # Functions that handle Python objects start with the GIL, and release it themselves.
        prototype = ctypes.PYFUNCTYPE if py_object in _SIGNATURES[name] else ctypes.CFUNCTYPE
        function = prototype(*_SIGNATURES[name])((f"mooncake_{name}", ctypes.CDLL(str(PATH))))
        setattr(self, name, function)
        return function


lib = _Library()
