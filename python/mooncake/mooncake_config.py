"""A store's settings, from a JSON file or the environment, for a program to pass to `setup`."""

import json
import os
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

DEFAULT_GLOBAL_SEGMENT_SIZE = 3200 << 20
DEFAULT_LOCAL_BUFFER_SIZE = 1 << 30

_REQUIRED = "local_hostname", "metadata_server", "master_server_address"
# The variable of any other setting is MOONCAKE_ and its name.
_VARIABLES = {
    "metadata_server": "TE_META_DATA_SERVER",
    "device_name": "DEVICE",
    "master_server_address": "MASTER",
    "enable_ssd_offload": "OFFLOAD_ENABLED",
    "ssd_offload_path": "OFFLOAD_FILE_STORAGE_PATH",
}


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d*\.?\d+(?:e\+?\d+)?) *(?:([kmgt])i?)?b?", text.lower())
    if not match:
        raise ValueError("write a size such as 4096 or 4GB")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _switch(text: str) -> bool:
    on = text.lower() in ("true", "yes", "on", "enable", "1")
    if not on and text.lower() not in ("false", "no", "off", "disable", "0", ""):
        raise ValueError("write true or false")
    return on


_PARSERS: dict[str, Callable[[str], object]] = {
    "global_segment_size": _size,
    "local_buffer_size": _size,
    "enable_ssd_offload": _switch,
    "enable_client_http_server": _switch,
    "client_http_port": int,
}


@dataclass
class MooncakeConfig:
    """A setting that is missing or makes no sense raises ValueError."""

    local_hostname: str
    metadata_server: str
    global_segment_size: int
    local_buffer_size: int
    protocol: str
    device_name: str | None
    master_server_address: str
    enable_ssd_offload: bool = False
    ssd_offload_path: str = ""
    tenant_id: str = "default"
    enable_client_http_server: bool = False
    client_http_port: int = 9300

    def __post_init__(self) -> None:
        for name in *_REQUIRED, "protocol":
            if not isinstance(text := getattr(self, name), str) or not text.strip():
                raise ValueError(f"{name} is missing or empty; give it a value")
        if min(self.global_segment_size, self.local_buffer_size) < 0:
            raise ValueError("global_segment_size or local_buffer_size is negative; give 0 or more")
        self.protocol = self.protocol.strip().lower()

    @staticmethod
    def from_file(file_path: str) -> "MooncakeConfig":
        """Reads a JSON object, which needs local_hostname, metadata_server and master_server_address."""
        given = json.loads(Path(file_path).read_bytes())
        if not isinstance(given, dict):
            raise ValueError(f"{file_path} holds no JSON object; put the settings between braces")
        if unknown := sorted(given.keys() - {field.name for field in fields(MooncakeConfig)}):
            warnings.warn(f"{file_path}: MooncakeConfig ignores {', '.join(unknown)}", stacklevel=2)
        return _parsed(given)

    @staticmethod
    def load_from_env() -> "MooncakeConfig":
        """Reads the file in MOONCAKE_CONFIG_PATH, or else MOONCAKE_MASTER and the other variables."""
        if path := os.getenv("MOONCAKE_CONFIG_PATH"):
            return MooncakeConfig.from_file(path)
        if not os.getenv("MOONCAKE_MASTER"):
            raise ValueError("no settings were found; set MOONCAKE_CONFIG_PATH or MOONCAKE_MASTER")
        given = {"local_hostname": "localhost", "metadata_server": "P2PHANDSHAKE"}
        for field in fields(MooncakeConfig):
            if value := os.getenv("MOONCAKE_" + _VARIABLES.get(field.name, field.name.upper())):
                given[field.name] = value
        return _parsed(given)


def _parsed(given: Mapping[str, object]) -> MooncakeConfig:
    settings: dict[str, Any] = dict.fromkeys((*_REQUIRED, "device_name"), "")
    settings.update(
        protocol="tcp", global_segment_size=DEFAULT_GLOBAL_SEGMENT_SIZE, local_buffer_size=DEFAULT_LOCAL_BUFFER_SIZE
    )
    for field in fields(MooncakeConfig):
        if (value := given.get(field.name)) is not None:
            try:
                settings[field.name] = _PARSERS.get(field.name, str)(str(value).strip())
            except ValueError as error:
                raise ValueError(f"{field.name} is {value!r}; {error}") from None
    return MooncakeConfig(**settings)
