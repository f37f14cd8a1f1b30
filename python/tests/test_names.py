"""What importing does, and what a name that is not offered says."""

import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import mooncake
import mooncake.store
from mooncake.store import MooncakeDistributedStore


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
