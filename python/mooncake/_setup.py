"""Brings both forms of `setup` to the library's one: values by name."""

from collections.abc import Mapping
from operator import index
from typing import Any

from ._convert import RejectedError


def settings(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Mapping[str, object], object]:
    """Returns the settings, and the engine that they name."""
    if "config" in kwargs or (len(args) == 1 and not isinstance(args[0], str)):
        return _from_dict(*args, **kwargs), None
    return setup(*args, **kwargs)


def _from_dict(config: Mapping[str, object]) -> Mapping[str, object]:
    if not isinstance(config, Mapping):
        raise TypeError(f"setup takes a dict or seven settings, not one {type(config).__name__}")
    if not any(str(name).replace("-", "_").strip("\ufeff \t") == "metadata_server" for name in config):
        raise RejectedError('the dict has no "metadata_server"; add it with any value, such as "P2PHANDSHAKE"')
    return {name: value for name, value in config.items() if value is not None}


def setup(
    local_hostname: str,
    metadata_server: str,
    global_segment_size: int,
    local_buffer_size: int,
    protocol: str,
    rdma_devices: str,
    master_server_addr: str,
    engine: object = None,
    enable_ssd_offload: bool = False,
    ssd_offload_path: str = "",
    tenant_id: str = "default",
    enable_client_http_server: bool = False,
    client_http_port: int = 9300,
    enable_embedded_master: bool = False,
) -> tuple[Mapping[str, object], object]:
    """Has the method's name because Python's TypeError for a missing argument shows it."""
    if enable_embedded_master:
        raise RejectedError("enable_embedded_master is not offered; run mooncake_master, or use mooncake.Store.local()")
    texts = {
        "local_hostname": local_hostname,
        "metadata_server": metadata_server,
        "protocol": protocol,
        "rdma_devices": rdma_devices,
        "master_server_addr": master_server_addr,
        "ssd_offload_path": ssd_offload_path,
        "tenant_id": tenant_id,
    }
    for name, text in texts.items():
        if not isinstance(text, str):
            raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    handle = "" if engine is None else getattr(engine, "_handle", None)
    if handle is None:
        raise TypeError(f"engine must be None or what TransferEngine.get_engine() gives, not {type(engine).__name__}")
    return {
        **texts,
        "engine_handle": handle,
        "global_segment_size": index(global_segment_size),
        "local_buffer_size": index(local_buffer_size),
        "enable_ssd_offload": bool(enable_ssd_offload),
        "enable_client_http_server": bool(enable_client_http_server),
        "client_http_port": index(client_http_port),
    }, engine
