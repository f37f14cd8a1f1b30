"""The wheel has its licences, builds from a git URL and works with no checkout. `make test` runs `pip install .`."""

import os
import re
import runpy
import shutil
import sys
import venv
from importlib.metadata import distribution, version
from pathlib import Path

import pytest

from support import ROOT, Master, blocks, run

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
missing_licences = runpy.run_path(str(ROOT / "deploy/check_licences.py"))["missing_licences"]


def installed():
    """Returns the installed wheel's folder of licences, and its binaries."""
    wheel = distribution("mooncake-go")
    binaries = list(Path(wheel.locate_file("mooncake/lib")).iterdir())
    return Path(wheel.locate_file(f"mooncake_go-{wheel.version}.dist-info/licenses")), binaries


def test_the_wheel_has_its_licence_and_those_of_all_that_it_links():
    metadata = distribution("mooncake-go").metadata
    assert (metadata["License-Expression"], metadata["License-File"]) == ("Apache-2.0", "LICENSE")
    licences, binaries = installed()
    assert missing_licences(licences, binaries) == []

    _, *parts = re.split(r"={80}\n(.*)\n(?=Source: )", (licences / "THIRD_PARTY_NOTICES").read_text())
    texts = {title.partition("@")[0]: text for title, text in zip(parts[::2], parts[1::2], strict=True)}
    assert "--- NOTICE.txt ---" in texts["google.golang.org/grpc"]
    assert "Mozilla Public License" in texts["github.com/hashicorp/raft"]
    assert texts["github.com/hashicorp/raft"].startswith("Source: https://pkg.go.dev/github.com/hashicorp/raft@v")


def test_a_module_that_the_notices_lack_is_found(tmp_path):
    licences, binaries = installed()
    notices = shutil.copytree(licences, tmp_path / "licences") / "THIRD_PARTY_NOTICES"
    notices.write_text(notices.read_text().replace("google.golang.org/grpc@", "another@"))
    [missing] = missing_licences(notices.parent, binaries)
    assert missing.startswith("google.golang.org/grpc@v")


def test_the_image_copies_licences_that_its_build_makes(tmp_path):
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    assert re.search(r"^RUN make .*\blicences\b", dockerfile, re.MULTILINE)
    run(["make", "licences", f"BUILD={tmp_path}"], cwd=ROOT)
    copied = re.findall(r"/src/build/(\w+) ", dockerfile)
    assert sorted(copied) == sorted(os.listdir(tmp_path)) == ["LICENSE", "THIRD_PARTY_NOTICES"]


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
    for name in {folder.name for folder in (ROOT / "cmd").iterdir()} - {"internal", "libmooncake"}:
        assert run([home / "bin" / name, "--version"]).stdout == f"{name} version {version('mooncake-go')}\n"

    example = blocks("docs/python.md", "python")[0]
    with Master(tmp_path, home / "bin") as master:
        example = example.replace("localhost:50051", master.start().address)
        assert run([home / "bin/python", "-I", "-c", example], cwd=tmp_path).stdout == "b'world'\n"
