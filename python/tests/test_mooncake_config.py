"""mooncake.mooncake_config, and the variables that the library reads or warns of."""

import json

import pytest

from mooncake.mooncake_config import MooncakeConfig
from support import MiB

LEAST = {"local_hostname": "h", "metadata_server": "P2PHANDSHAKE", "master_server_address": "m:1"}


def test_the_environment_gives_a_config(monkeypatch):
    monkeypatch.delenv("MOONCAKE_CONFIG_PATH", raising=False)
    monkeypatch.delenv("MOONCAKE_MASTER", raising=False)
    with pytest.raises(ValueError, match="set MOONCAKE_CONFIG_PATH or MOONCAKE_MASTER"):
        MooncakeConfig.load_from_env()
    given = {
        "MASTER": "m:1",
        "GLOBAL_SEGMENT_SIZE": "1.5 gb",
        "PROTOCOL": "RDMA",
        "OFFLOAD_ENABLED": "on",
        "DEVICE": "d",
    }
    for name, value in given.items():
        monkeypatch.setenv(f"MOONCAKE_{name}", value)
    expected = MooncakeConfig("localhost", "P2PHANDSHAKE", 1536 * MiB, 1024 * MiB, "rdma", "d", "m:1", True)
    assert MooncakeConfig.load_from_env() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_a_config(monkeypatch, tmp_path, encoding):
    given = LEAST | {"local_buffer_size": 4096, "enable_ssd_offload": "false", "tenant_id": None, "protocl": "rdma"}
    (file := tmp_path / "c.json").write_text(json.dumps(given), encoding)
    monkeypatch.setenv("MOONCAKE_CONFIG_PATH", str(file))
    with pytest.warns(UserWarning, match="ignores protocl"):
        assert MooncakeConfig.load_from_env() == MooncakeConfig("h", "P2PHANDSHAKE", 3200 * MiB, 4096, "tcp", "", "m:1")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("local_hostname", None),
        ("global_segment_size", -1),
        ("local_buffer_size", "gb"),
        ("enable_ssd_offload", "maybe"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, name, value):
    (file := tmp_path / "c.json").write_text(json.dumps(LEAST | {name: value}))
    with pytest.raises(ValueError, match=name):
        MooncakeConfig.from_file(file)


def test_a_variable_that_nothing_reads_draws_one_warning(stores, monkeypatch, logged):
    stores()
    monkeypatch.setenv("MC_STORE_CHEKSUM", "1")
    stores(), stores()
    [line] = logged()
    assert "MC_STORE_CHEKSUM" in line and "nearest=MC_STORE_CHECKSUM" in line
