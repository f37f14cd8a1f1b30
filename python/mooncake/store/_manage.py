"""Replicas, the tasks that copy them, and further segments."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from operator import index
from typing import Any, TypeAlias

from .. import _abi, _convert
from .._convert import Key, RejectedError, c_string, encode, int64
from .._handle import Handle
from .._native import lib
from .._results import Descriptor, MemoryDescriptor, ReplicaDescriptor

TaskId: TypeAlias = tuple[int, int]

# Mooncake allocates segments in such steps, and gives -1 for any failure to mount or unmount.
SEGMENT_STEP = 16 << 20
FAILED = -1


class TaskType(IntEnum):
    REPLICA_COPY = 0
    REPLICA_MOVE = 1


class TaskStatus(IntEnum):
    PENDING = 0
    PROCESSING = 1
    FAILED = 2
    SUCCESS = 3


@dataclass(frozen=True)
class QueryTaskResponse:
    """`assigned_client` is the name of the first target, and `message` says why a task failed."""

    id: TaskId
    type: TaskType
    status: TaskStatus
    created_at_ms_epoch: int
    last_updated_at_ms_epoch: int
    assigned_client: str
    message: str


class Management(Handle):
    def get_replica_desc(self, key: Key) -> list[ReplicaDescriptor]:
        return self.batch_get_replica_desc([key]).get(key, [])

    def batch_get_replica_desc(self, keys: Sequence[Key]) -> dict[Key, list[ReplicaDescriptor]]:
        """Leaves out the keys that are missing."""
        found = ctypes.POINTER(_abi.Replica)()
        try:
            counts = self._batch(lib.replicas, keys, found)
            replicas = map(_descriptor, found[: sum(count for count in counts if count > 0)])
            return {key: list(islice(replicas, count)) for key, count in zip(keys, counts, strict=True) if count > 0}
        finally:
            lib.free(found)

    def batch_replica_clear(self, keys: Sequence[Key], segment_name: str = "") -> list[Key]:
        """Removes the replicas on that segment, or on all, of unleased values that this store put. Gives those keys."""
        try:
            codes = self._batch(lib.clear_replicas, keys, c_string(segment_name))
        except RejectedError as error:
            self._reject("replica clear", error)
            return []
        return [key for key, code in zip(keys, codes, strict=True) if code == 0]

    def create_copy_task(self, key: Key, targets: Sequence[str]) -> tuple[TaskId, int]:
        """Has the named segments take a replica, in the background. Gives the task's id and a code."""
        key, task = encode(key), _abi.TaskId()
        code = lib.copy(self._handle, key, len(key), _convert.strings(targets), task)
        return (task.first, task.second), code

    def create_move_task(self, key: Key, source: str, target: str) -> tuple[TaskId, int]:
        key, task = encode(key), _abi.TaskId()
        try:
            code = lib.move(self._handle, key, len(key), c_string(source), c_string(target), task)
        except RejectedError as error:
            code = self._reject("task start", error)
        return (task.first, task.second), code

    def query_task(self, task_id: TaskId) -> tuple[QueryTaskResponse | None, int]:
        if len(task_id) != 2:
            raise TypeError("a task's id is a pair of ints")
        first, second = map(_convert.word, task_id)
        found = ctypes.POINTER(_abi.Task)()
        try:
            if code := lib.query_task(self._handle, _abi.TaskId(first, second), found):
                return None, code
            task = found[0]
            kind, status = TaskType(task.is_move), TaskStatus(task.status)
            texts = task.holder.decode(errors="replace"), task.message.decode(errors="replace")
            return QueryTaskResponse((first, second), kind, status, task.created_ms, task.updated_ms, *texts), 0
        finally:
            lib.free(found)

    # Further segments have the store's name and paths, whatever `protocol` and `location` say.

    def mount_segment(
        self, path: str | os.PathLike[str], size: int, offset: int = 0, protocol: str = "tcp", location: str = ""
    ) -> dict[str, Any]:
        """Adds that part of an existing file to the pool, which overwrites it."""
        if isinstance(path, int):  # SGLang passes the address of GPU memory.
            raise TypeError("mounting memory by its address is not offered; give a file, or unset hbm_segment_size")
        return self._mount(os.fsencode(path), size, offset)

    def allocate_and_mount_segment(self, size: int, protocol: str = "tcp", location: str = "") -> dict[str, Any]:
        """Adds new memory to the pool, in steps of 16 MiB."""
        size = index(size) + -size % SEGMENT_STEP
        mounted = self._mount(None, size, 0)
        return {**mounted, "allocated_size": 0 if mounted["ret"] else size}

    def unmount_segment(self, segment_ids: Sequence[str], grace_period_seconds: int = 0) -> int:
        """Moves each segment's values away for up to the grace period, and waits for that."""
        grace = int64(index(grace_period_seconds) * 1000)
        codes = [lib.unmount(self._handle, _mount_id(name), grace) for name in _convert.listed(segment_ids)]
        return FAILED if any(codes) else 0

    unmount_and_free_segment = unmount_segment

    def _mount(self, file: bytes | None, size: int, offset: int) -> dict[str, Any]:
        mount = ctypes.c_uint64()
        try:
            code = lib.mount(self._handle, int64(size), file and c_string(file), int64(offset), mount)
        except RejectedError as error:
            code = self._reject("mount", error)
        return {"ret": FAILED, "segment_ids": []} if code else {"ret": 0, "segment_ids": [str(mount.value)]}


def _descriptor(replica: _abi.Replica) -> ReplicaDescriptor:
    if replica.offset < 0:
        return ReplicaDescriptor(None)
    return ReplicaDescriptor(MemoryDescriptor(Descriptor(replica.size, replica.offset, replica.segment.decode())))


def _mount_id(name: Key) -> int:
    """No mount has the id 0."""
    digits = encode(name)
    return int(digits) if digits.isdigit() and len(digits) <= 20 and int(digits) < 2**64 else 0
