"""The store as a tier of LMCache's multiprocess server, for its `native_plugin` adapter."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from threading import Lock

from . import _convert
from ._errors import StoreError
from .store import MooncakeDistributedStore

# A call's id, whether it succeeded, why not, and a result for each key.
Completion = tuple[int, bool, str, list[bool]]


class Connector:
    """Takes the settings of `setup`'s dict.

    LMCache does not tell a plugin where its pool is, so nothing is registered, and RDMA copies through staging buffers.
    """

    def __init__(self, num_workers: int = 4, **settings: object) -> None:
        # Lookups and loads are what a prompt waits for, so neither queues behind another kind of call.
        self._lookups, self._loads, self._stores = (ThreadPoolExecutor(num_workers, "mooncake") for _ in range(3))
        self._store = MooncakeDistributedStore()
        defaults = {"local_hostname": "0.0.0.0", "metadata_server": "P2PHANDSHAKE", "global_segment_size": 0}
        if code := self._store.setup(defaults | settings):
            raise StoreError(f"cannot join the pool (code {code}); the log line before this has the cause")
        self._ids, self._lock = count(1), Lock()
        self._completions: list[Completion] = []
        self._event = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

    def event_fd(self) -> int:
        """It is readable while there are completions."""
        return self._event

    def submit_batch_exists(self, keys: Sequence[str]) -> int:
        """The keys that are found get a lease, which keeps them for the load that follows."""
        return self._submit(self._lookups, partial(self._store.batch_is_exist, keys), [1] * len(keys), may_miss=True)

    def submit_batch_get(self, keys: Sequence[str], buffers: Sequence[memoryview]) -> int:
        """A value that does not fill its buffer counts as a miss."""
        call = partial(_with_buffers, self._store.batch_get_into, keys, buffers)
        return self._submit(self._loads, call, [buffer.nbytes for buffer in buffers], may_miss=True)

    def submit_batch_set(self, keys: Sequence[str], buffers: Sequence[memoryview]) -> int:
        call = partial(_with_buffers, self._store.batch_put_from, keys, buffers)
        return self._submit(self._stores, call, [0] * len(keys), may_miss=False)

    def submit_batch_delete(self, keys: Sequence[str]) -> int:
        call = partial(self._store.batch_remove, keys, force=True)
        return self._submit(self._stores, call, [0] * len(keys), may_miss=True)

    def drain_completions(self) -> list[Completion]:
        with self._lock:
            done, self._completions = self._completions, []
            if done:
                os.eventfd_read(self._event)
        return done

    def close(self) -> None:
        """Once this returns, nothing touches a buffer."""
        self._store.close()
        for workers in self._lookups, self._loads, self._stores:
            workers.shutdown(cancel_futures=True)
        if self._event >= 0:
            os.close(self._event)
            self._event = -1

    def _submit(
        self, workers: ThreadPoolExecutor, call: Callable[[], list[int]], wanted: list[int], may_miss: bool
    ) -> int:
        call_id = next(self._ids)
        workers.submit(call).add_done_callback(partial(self._complete, call_id, wanted, may_miss))
        return call_id

    def _complete(self, call_id: int, wanted: list[int], may_miss: bool, ended: Future[list[int]]) -> None:
        """LMCache waits for ever for a call that does not complete, so one that raised completes too."""
        try:
            results = [code == want for code, want in zip(ended.result(), wanted, strict=True)]
            error = "" if may_miss or all(results) else f"the store gave {min(ended.result())}"
        except Exception as raised:
            results, error = [False] * len(wanted), repr(raised)
        with self._lock:
            self._completions.append((call_id, not error, error, results))
            os.eventfd_write(self._event, 1)


def _with_buffers(
    call: Callable[[Sequence[str], list[int], list[int]], list[int]], keys: Sequence[str], buffers: Sequence[memoryview]
) -> list[int]:
    return call(keys, [_convert.address(buffer) for buffer in buffers], [buffer.nbytes for buffer in buffers])
