"""Brings both forms of `setup` to the library's one: a list of names and values."""

import ctypes
from collections.abc import Mapping
from operator import index
from typing import Any

from ._convert import RejectedError


def as_pairs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> "ctypes.Array[ctypes.c_char_p]":
    by_dict = "config" in kwargs or (len(args) == 1 and not isinstance(args[0], str))
    settings = _from_dict(*args, **kwargs) if by_dict else setup(*args, **kwargs)
    texts = [str(text).encode() for pair in settings.items() for text in pair]
    if any(b"\0" in text for text in texts):
        raise RejectedError("a setting holds a NUL character; remove it")
    return (ctypes.c_char_p * (len(texts) + 1))(*texts)


def _from_dict(config: Mapping[str, object]) -> Mapping[str, object]:
    if not isinstance(config, Mapping):
        raise TypeError(f"setup takes a dict or seven settings, not one {type(config).__name__}")
    if "metadata_server" not in config:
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
    engine: None = None,
    enable_ssd_offload: bool = False,
    ssd_offload_path: str = "",
    tenant_id: str = "default",
    enable_client_http_server: bool = False,
    client_http_port: int = 9300,
) -> Mapping[str, object]:
    """Has the method's name because Python's TypeError for a missing argument shows it."""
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
    if engine is not None:
        raise TypeError("engine must be None: a store runs its own transfer engine")
    return {
        **texts,
        "global_segment_size": index(global_segment_size),
        "local_buffer_size": index(local_buffer_size),
        "enable_ssd_offload": bool(enable_ssd_offload),
        "enable_client_http_server": bool(enable_client_http_server),
        "client_http_port": index(client_http_port),
    }
