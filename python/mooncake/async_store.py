"""A store whose every method has an awaitable twin: `await store.async_get(key)`."""

import asyncio
from functools import partial
from typing import Any

from . import _not_offered
from .store import MooncakeDistributedStore


class MooncakeDistributedStoreAsync(MooncakeDistributedStore):
    """A call that is cancelled goes on in its thread, so keep its buffers until the store has closed."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("async_"):
            raise _not_offered.missing(f"{type(self).__name__!r} object", name, _not_offered.METHODS)
        return partial(asyncio.to_thread, getattr(self, name.removeprefix("async_")))
