"""The options of a put, and of an existence check."""

import ctypes
import warnings
from dataclasses import dataclass, field
from enum import IntEnum
from operator import index

from . import _abi, _convert


class SoftPinAction(IntEnum):
    PRESERVE = 0
    ENABLE = 1
    DISABLE = 2


_SOFT_PIN_FLAGS = {SoftPinAction.ENABLE: _abi.SOFT_PIN, SoftPinAction.DISABLE: _abi.END_SOFT_PIN}


class ObjectDataType(IntEnum):
    UNKNOWN = 0
    KVCACHE = 1
    TENSOR = 2
    WEIGHT = 3
    SAMPLE = 4
    ACTIVATION = 5
    GRADIENT = 6
    OPTIMIZER_STATE = 7
    METADATA = 8
    GENERAL = 9


@dataclass(slots=True)
class ExistOptions:
    prefetch_to_memory: bool = False


def check_exist_options(options: ExistOptions) -> None:
    if options.prefetch_to_memory:
        warnings.warn("prefetch_to_memory has no effect: each check starts to load from disk anyway", stacklevel=3)


@dataclass(slots=True)
class ReplicateConfig:
    """Where a put's values go, and how long they stay."""

    replica_num: int = 1
    preferred_segment: str = ""
    preferred_segments: list[str] = field(default_factory=list)
    group_ids: list[str] | None = None
    with_hard_pin: bool = False
    soft_pin_action: SoftPinAction = SoftPinAction.PRESERVE
    soft_pin_ttl_ms: int | None = None
    prefer_alloc_in_same_node: bool = False
    data_type: ObjectDataType = ObjectDataType.UNKNOWN
    nof_replica_num: int = 0
    dfs_replica_num: int = 0
    preferred_nof_segments: list[str] = field(default_factory=list)
    session_ids: list[str] | None = None
    residency_affinity_ids: list[str] | None = None
    preferred_hca_names: list[str] | None = None
    per_key_preferred_hca_names: list[list[str]] | None = None

    @property
    def with_soft_pin(self) -> bool:
        """The spelling of Mooncake 0.3.12 for `soft_pin_action`."""
        return self.soft_pin_action == SoftPinAction.ENABLE

    @with_soft_pin.setter
    def with_soft_pin(self, pinned: bool) -> None:
        self.soft_pin_action = SoftPinAction.ENABLE if pinned else SoftPinAction.PRESERVE


def put_options(config: ReplicateConfig | None, keys: int, flags: int) -> _abi.PutOptions | None:
    """Returns the library's options for a put of so many keys, or None for its defaults.

    A put that honours prefer_alloc_in_same_node passes OWN_SEGMENT in `flags`; for any other, that option is refused.
    """
    if config is None:
        if not flags:
            return None
        config = ReplicateConfig()
    if not isinstance(config, ReplicateConfig):
        raise TypeError(f"config must be a ReplicateConfig, not {type(config).__name__}")
    if config.nof_replica_num or config.dfs_replica_num:
        raise _convert.RejectedError("NVMe-oF and DFS replicas are not offered; leave their numbers at 0")
    if config.session_ids is not None and len(config.session_ids) != keys:
        raise _convert.RejectedError(f"{keys} keys came with {len(config.session_ids)} session_ids; give one for each")
    if config.residency_affinity_ids or config.preferred_hca_names or config.per_key_preferred_hca_names:
        warnings.warn("residency_affinity_ids and the preferred HCA names have no effect", stacklevel=1)
    preferred = [config.preferred_segment] if config.preferred_segment else config.preferred_segments
    if config.prefer_alloc_in_same_node and not flags & _abi.OWN_SEGMENT:
        raise _convert.RejectedError("this put does not take prefer_alloc_in_same_node; set preferred_segment instead")

    if config.soft_pin_ttl_ms is not None and index(config.soft_pin_ttl_ms) < 0:
        raise _convert.RejectedError("soft_pin_ttl_ms is negative; give 0 or more, or None for the master's default")

    # ctypes would wrap a number that is out of range; clamped, it is still refused or as good as endless.
    options = _abi.PutOptions(
        ctypes.sizeof(_abi.PutOptions),
        max(0, min(index(config.replica_num), 2**31 - 1)),
        flags | (_abi.HARD_PIN if config.with_hard_pin else 0) | _SOFT_PIN_FLAGS.get(config.soft_pin_action, 0),
        -1 if config.soft_pin_ttl_ms is None else _convert.int64(config.soft_pin_ttl_ms),
    )
    if preferred:
        options.preferred_segments = _convert.strings(preferred)
    if len(conversations := set(config.session_ids or ())) == 1:
        options.conversation = str(conversations.pop() or "").encode(errors="replace")
    elif conversations:
        warnings.warn("session_ids that differ have no effect; make a put for each session", stacklevel=1)
    if config.group_ids is not None:
        options.groups = ctypes.pointer(_convert.strings(config.group_ids))
    return options
