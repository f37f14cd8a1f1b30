"""Loads libmooncake.

The Go runtime starts when the library loads and does not survive a fork, so
nothing is loaded until the first call that needs it.
"""

import ctypes
from pathlib import Path
from typing import Any

from ._abi import SIGNATURES
from ._rival import refuse_a_shared_folder

refuse_a_shared_folder()

PATH = Path(__file__).parent / "lib" / "libmooncake.so"


class _Library:
    """Has the library's functions as attributes, each bound at its first use."""

    def __getattr__(self, name: str) -> Any:
        if name not in SIGNATURES:
            raise AttributeError(name)
        if not PATH.exists():
            raise ImportError(f"{PATH} is missing; install the package with `pip install .`, which builds it")
        # Functions that handle Python objects start with the GIL, and release it themselves.
        prototype = ctypes.PYFUNCTYPE if ctypes.py_object in SIGNATURES[name] else ctypes.CFUNCTYPE
        function = prototype(*SIGNATURES[name])((f"mooncake_{name}", ctypes.CDLL(str(PATH))))
        setattr(self, name, function)
        return function


lib = _Library()
