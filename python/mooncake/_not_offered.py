"""The names of Mooncake's API that this package lacks on purpose.

They are absent rather than stubs, since engines choose their path by `hasattr`.
"""

import dis
import sys

POOLS = {
    f"{prefix}{name}" for prefix in ("", "Registered") for name in ("BufferPool", "BufferLease", "BufferLeaseView")
}

IN_STORE_MODULE = POOLS | {
    "EngramStore",
    "EngramStoreConfig",
    "MooncakeDistributedNoFRegister",
    "ParallelAxis",
    "ReadTarget",
    "TensorParallelism",
    "get_alloc_func_addr",
    "get_free_func_addr",
}

METHODS = {"alloc_from_mem_pool", "get_offload_rpc_read_count", "init_all", "unmount_local_disk_segment"} | {
    f"{prefix}{name}"
    for prefix in ("", "batch_")
    for name in (
        "get_tensor_into_cuda",
        "get_tensor_with_parallelism",
        "get_tensor_with_parallelism_into",
        "get_tensor_with_tp_into",
        "pub_tensor_with_tp",
        "put_tensor_with_parallelism",
        "put_tensor_with_parallelism_from",
        "put_tensor_with_tp_from",
        "upsert_tensor_with_parallelism",
        "upsert_tensor_with_parallelism_from",
    )
}


def message(name: str) -> str:
    return f"{name} is part of Mooncake, but is not offered by mooncake-go; docs/python.md lists what is"


def missing(owner: str, name: str, not_offered: set[str]) -> Exception:
    """Returns the error for a `__getattr__`, which must call this directly."""
    if name not in not_offered:
        return AttributeError(f"{owner} has no attribute {name!r}")
    # `from ... import` replaces the text of an AttributeError with its own.
    asker = sys._getframe(1).f_back
    importing = asker and dis.opname[asker.f_code.co_code[asker.f_lasti]] == "IMPORT_FROM"
    return (ImportError if importing else AttributeError)(message(name))
