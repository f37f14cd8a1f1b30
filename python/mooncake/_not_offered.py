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

IN_ENGINE_MODULE = {
    "CoroRPCInterface",
    "ReceivedData",
    "ReceivedTensor",
    "RpcInterface",
    "ScatterTransferCompletionStatus",
    "ScatterTransferTicket",
    "SharedSegment",
    "TransferNotify",
    "create_rpc_client",
    "create_rpc_server",
}

ENGINE_METHODS = {"get_engine_ptr", "get_local_topology", "get_notifies", "warmup_efa_segment"} | {
    name.format(direction)
    for direction in ("read", "write")
    for name in (
        "transfer_{}_on_cuda",
        "batch_transfer_{}_on_cuda",
        "submit_scatter_{}",
        "scatter_transfer_sync_{}_with_ticket",
    )
}

MODULES = {
    "allocator",
    "buffer_pool",
    "cli_bench",
    "dataproto_catalog",
    "ep",
    "fabric_allocator_utils",
    "mooncake_connector_v1",
    "mooncake_elastic_buffer",
    "mooncake_ep_buffer",
    "mooncake_ssd_register",
    "mooncake_ssd_unregister",
    "pg",
    "reshard",
    "shared_segment",
    "spdk_tgt_create",
    "store.rs",
    "structured_object_store",
    "transfer_engine_topology_dump",
    "vllm_v1_proxy_server",
}

METHODS = {
    "alloc_from_mem_pool",
    "begin_weight_snapshot",
    "get_offload_rpc_read_count",
    "init_all",
    "unmount_local_disk_segment",
} | {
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


class ModuleFinder:
    """Gives the import of one of MODULES its message. It goes last in sys.meta_path."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        # importlib.util.find_spec is a probe, which must give None.
        if name.startswith("mooncake.") and name[9:] in MODULES and sys._getframe(2).f_code.co_name != "find_spec":
            raise ModuleNotFoundError(message(name), name=name)
