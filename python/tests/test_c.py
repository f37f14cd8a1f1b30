"""C programs build against the header and library that the wheel carries."""

from importlib.metadata import version
from pathlib import Path

import pytest

import mooncake
from support import ROOT, complaints, run

PACKAGE = Path(mooncake.__file__).parent


@pytest.fixture
def run_c(master, tmp_path):
    def compile_and_run(source):
        flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{PACKAGE}/include"]
        link = [f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib", "-lmooncake"]
        run(["gcc", *flags, source, *link, "-o", tmp_path / "program"])
        return run([tmp_path / "program", master.address])

    return compile_and_run


def test_the_example(run_c):
    done = run_c(ROOT / "examples/c/quickstart.c")
    assert done.stdout == "whole: hello, world\nrange: world\nexists after removal: 0\n"


def test_misuse_gives_a_code_and_one_line_each(run_c):
    done = run_c(Path(__file__).with_name("misuse.c"))
    refusals, release = done.stdout.split()
    assert len(complaints(done.stderr)) == int(refusals)
    assert "a bug in libmooncake" not in done.stderr
    assert release == version("mooncake-go")
