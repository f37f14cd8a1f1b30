"""Loads libmooncake and declares its functions.

The Go runtime starts when the library loads and does not survive a fork, so
nothing is loaded until the first call that needs it.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, py_object
from pathlib import Path
from typing import Any

PATH = Path(__file__).parent / "lib" / "libmooncake.so"

# From mooncake.h.
INVALID = -600
HARD_PIN, SOFT_PIN = 1, 2
IN_SESSION = 1

# From bridge.h.
COPYING, SKIP_EMPTY = 1, 4

# Input arrays are declared as c_char_p: Python packs them into bytes, which
# ctypes passes as they are and keeps alive as long as the structure.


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
    "close": (None, _STORE),
    "name": (c_int, _STORE, c_char_p, c_size_t),
    "ping": (c_int, _STORE),
    "register": (c_int, _STORE, c_void_p, c_size_t),
    "unregister": (c_int, _STORE, c_void_p),
    "get": (c_int, _STORE, _KEYS, POINTER(Slices), POINTER(GetOptions), _RESULTS),
    "session_start": (c_int, _STORE, _KEYS, _RESULTS),
    "session_end": (c_int, _STORE, _KEYS, _RESULTS),
    "exists": (c_int, _STORE, _KEYS, _RESULTS),
    "sizes": (c_int, _STORE, _KEYS, _RESULTS),
    "remove": (c_int, _STORE, _KEYS, c_int, _RESULTS),
    "remove_all": (c_int64, _STORE, c_int),
    "py_put": (c_int, _STORE, _KEYS, POINTER(Slices), POINTER(PutOptions), c_int, _RESULTS),
    "py_put_one": (c_int, _STORE, c_char_p, c_size_t, c_void_p, c_size_t, POINTER(PutOptions), c_int),
    "py_get_one": (c_int64, _STORE, c_char_p, c_size_t, c_void_p, c_size_t),
    "py_exists_one": (c_int64, _STORE, c_char_p, c_size_t),
    "py_get_values": (None, _STORE, _KEYS, py_object, c_void_p),
    "py_get_value": (None, _STORE, c_char_p, c_size_t, py_object),
    "py_release": (None, _STORE, c_size_t),
    "py_describe": (c_void_p, _STORE, _KEYS, _RESULTS),
    "py_free": (None, c_void_p),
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
