"""The life of one of the library's stores, and the ways to call it."""

import atexit
import ctypes
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _convert
from ._convert import Key, RejectedError
from ._native import lib

_open: "weakref.WeakSet[Handle]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Unmounts at once, and ends daemon threads' calls before the interpreter frees their buffers."""
    for store in list(_open):
        store._close()


class Handle:
    # The library fails every call on handle 0, so the methods need no check of their own.
    _handle = 0
    _engine: object = None  # kept alive while the store uses it

    def _set_up(
        self, create: Callable[[], int], setup: Callable[..., int], settings: Mapping[str, object]
    ) -> tuple[int, str]:
        """Returns the library's code, and its reason for a failure."""
        texts = [_convert.c_string(text) for name, value in settings.items() for text in (str(name), _setting(value))]
        pairs = (ctypes.c_char_p * (len(texts) + 1))(*texts)
        if self._handle:
            raise RejectedError("the store is already set up; close it first, or make another")
        handle = self._handle = create()
        _open.add(self)
        outcome: list[tuple[int, str]] = []
        # Python runs signal handlers only between calls. Waiting for a thread
        # lets Ctrl-C through, and closing then ends the library's retries.
        worker = threading.Thread(target=lambda: outcome.append((setup(handle, pairs), last_error())), daemon=True)
        try:
            worker.start()
            while worker.is_alive():
                # A signal that lands just before the wait, or on another thread, does not end it.
                worker.join(0.05)
        finally:
            if not outcome or outcome[0][0]:
                self._close()
        return outcome[0]

    def _close(self) -> None:
        handle, self._handle = self._handle, 0
        if handle:
            lib.close(handle)
            self._engine = None

    def __del__(self) -> None:
        self._close()

    def __reduce__(self) -> str:
        """A copy would close the original's handle when collected."""
        raise TypeError("a store cannot be copied or pickled; set up another where it is needed")

    def _batch(self, function: Callable[..., int], keys: Sequence[Key], *arguments: object) -> list[int]:
        names = _convert.strings(keys)
        results = _convert.results(names.count)
        function(self._handle, names, *arguments, results.buffer_info()[0])
        return results.tolist()

    def _read_new(
        self, keys: Sequence[Key], values: list[Any], kind: type[bytearray] | None = None, mode: int = 0
    ) -> list[int]:
        """Replaces the items of `values` whose keys can be read, with bytes or else objects of `kind`."""
        names = _convert.strings(keys)
        results = _convert.results(names.count)
        lib.py_get_values(self._handle, names, values, kind and id(kind), mode, results.buffer_info()[0])
        return results.tolist()

    def _text(self, function: Callable[..., int]) -> str:
        text = ctypes.create_string_buffer(4096)
        function(self._handle, text, len(text))
        return text.value.decode()

    def _reject(self, call: str, error: object) -> int:
        """Fails a call whose arguments cannot be passed on, as the library fails any other."""
        return int(lib.py_reject(self._handle, call.encode(), str(error).encode(errors="replace")))


def last_error() -> str:
    return str(lib.last_error().decode(errors="replace"))


def _setting(value: object) -> Key:
    if isinstance(value, (list, tuple)):
        return ",".join(map(str, value))
    return value if isinstance(value, bytes) else str(value)
