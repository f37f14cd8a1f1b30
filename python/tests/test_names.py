"""What importing does, and what a name that is not offered says."""

import importlib.util
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import mooncake
import mooncake.engine
import mooncake.store
from mooncake.store import MooncakeDistributedStore
from support import BIN, run


def test_importing_and_allocating_load_nothing(run_python):
    run_python("""
        import mooncake
        from mooncake.store import MooncakeHostMemAllocator
        assert MooncakeHostMemAllocator().alloc(4096) and mooncake.Store
        assert "libmooncake" not in open("/proc/self/maps").read()
        assert not {"numpy", "torch", "safetensors"} & set(sys.modules)
    """)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (MooncakeDistributedStore(), "init_all"),
        (MooncakeDistributedStore(), "batch_get_tensor_into_cuda"),
        (mooncake.store, "EngramStore"),
        (mooncake, "RegisteredBufferPool"),
        (mooncake.engine, "SharedSegment"),
        (mooncake.engine.TransferEngine(), "submit_scatter_read"),
    ],
)
def test_a_name_that_is_not_offered_says_so_and_fails_probes(owner, name):
    assert not hasattr(owner, name) and name not in dir(owner)
    with pytest.raises(AttributeError, match=f"{name} is .* not offered"):
        getattr(owner, name)
    with pytest.raises(AttributeError, match="has no attribute 'nonsense'"):
        _ = owner.nonsense


@pytest.mark.parametrize("module", ["mooncake", "mooncake.store", "mooncake.buffer_pool"])
def test_importing_such_a_name_says_so(module):
    with pytest.raises(ImportError, match="not offered"):
        exec(f"from {module} import BufferPool")


@pytest.mark.parametrize("line", ["import mooncake.pg", "from mooncake import pg", "import mooncake.reshard.weight"])
def test_a_module_that_is_not_offered_says_so_and_fails_probes(line):
    assert importlib.util.find_spec("mooncake.pg") is None
    with pytest.raises(ImportError, match="not offered"):
        exec(line)


@pytest.mark.parametrize(("command", "module"), [("mooncake_master", "cli"), ("mooncake_client", "cli_client")])
def test_the_commands_run_from_the_package(command, module, tmp_path):
    program = Path(mooncake.__file__).parent / command
    (link := tmp_path / "link").symlink_to(program)
    for line in [program], [link], [sys.executable, "-m", f"mooncake.{module}"]:
        assert run([*line, "--version"]).stdout.startswith(f"{command} version")


@pytest.mark.parametrize("command", ["transfer_engine_bench", "transfer_engine_topology_dump"])
def test_a_command_that_is_not_offered_names_its_counterpart(command):
    done = subprocess.run([BIN / command], capture_output=True, text=True)
    assert done.returncode == 1 and "not offered by mooncake-go; run `mooncake" in done.stderr


@pytest.mark.parametrize(("last", "module"), [("ours", "mooncake"), ("theirs", "mooncake.store")])
def test_mooncakes_own_wheel_is_noticed(tmp_path, last, module):
    package = shutil.copytree(Path(mooncake.__file__).parent, tmp_path / "mooncake", ignore=lambda *_: ["lib"])
    (tmp_path / "mooncake_transfer_engine_non_cuda-0.3.13.post1.dist-info").mkdir()
    (package / f"store{EXTENSION_SUFFIXES[-1]}").touch()
    if last == "theirs":
        (package / "__init__.py").write_text("")
    done = subprocess.run([sys.executable, "-c", f"import {module}"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "pip uninstall mooncake-go mooncake-transfer-engine-non-cuda" in done.stderr
