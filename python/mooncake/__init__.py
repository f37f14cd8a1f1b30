"""A KV-cache store for LLM serving. `Store` is its own API; `mooncake.store` and `mooncake.engine` are Mooncake's."""

import sys
from typing import TYPE_CHECKING

from . import _not_offered
from ._errors import BusyError, InvalidError, MissingKeyError, NoSpaceError, StoreError, UnavailableError
from ._store import Store

__all__ = ["BusyError", "InvalidError", "MissingKeyError", "NoSpaceError", "Store", "StoreError", "UnavailableError"]

sys.meta_path.append(_not_offered.ModuleFinder)

if not TYPE_CHECKING:  # where it would make every name valid

    def __getattr__(name: str) -> object:
        raise _not_offered.missing(f"module {__name__!r}", name, _not_offered.POOLS | _not_offered.MODULES)
