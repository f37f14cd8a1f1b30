"""The wheel builds from a git URL and works with no checkout. `make test` itself runs `pip install .`."""

import shutil
import sys
import venv
from importlib.metadata import version

import pytest

from support import ROOT, Master, blocks, run

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


@pytest.mark.skipif(not shutil.which("git"), reason="pip needs git for a git+file URL")
def test_a_wheel_from_git_runs_the_documented_example(tmp_path):
    source, wheels, home = tmp_path / "source", tmp_path / "wheels", tmp_path / "venv"
    shutil.copytree(
        ROOT,
        source,
        symlinks=True,
        ignore=lambda folder, names: [n for n in names if folder == str(ROOT) and (n == "build" or n[0] == ".")],
    )
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in ["init"], ["add", "."], ["commit", "--no-verify", "--message=Copy the working tree"]:
        run([*git, *step])
    run([*PIP, "wheel", "--no-index", "--no-build-isolation", "-w", wheels, f"git+file://{source}"], timeout=1200)
    shutil.rmtree(source)

    [wheel] = wheels.iterdir()
    assert "-py3-none-linux_" in wheel.name
    assert wheel.stat().st_size < 48_000_000
    venv.create(home)
    run([*PIP, "--python", home / "bin/python", "install", "--no-index", wheel])
    assert list(home.glob("lib/*/site-packages/mooncake/py.typed"))
    for name in {folder.name for folder in (ROOT / "cmd").iterdir()} - {"libmooncake"}:
        assert run([home / "bin" / name, "--version"]).stdout == f"{name} version {version('mooncake-go')}\n"

    example = blocks("docs/python.md", "python")[0]
    with Master(tmp_path, home / "bin") as master:
        example = example.replace("localhost:50051", master.start().address)
        assert run([home / "bin/python", "-I", "-c", example], cwd=tmp_path).stdout == "b'world'\n"
