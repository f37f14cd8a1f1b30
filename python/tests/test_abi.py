"""What is generated from the headers agrees with them, and programs built with older headers keep working."""

import ctypes
import re
import runpy
import shutil

import pytest

from mooncake import _abi, _native
from support import ROOT, run

LIBRARY = ROOT / "cmd/libmooncake"


def test_the_generated_files_are_fresh():
    for path, text in runpy.run_path(str(LIBRARY / "generate.py"))["outputs"]().items():
        assert path.read_text() == text, f"{path} is stale; run python3 cmd/libmooncake/generate.py"


def test_the_library_has_every_function_of_the_headers():
    headers = "".join(header.read_text() for header in LIBRARY.glob("*.h"))
    names = set(re.findall(r"\bmooncake_(\w+)\(", headers))
    assert {"put", "engine_open"} <= names
    assert [name for name in names if not hasattr(_native.lib, name)] == []


@pytest.mark.parametrize(
    ("options", "released"),
    [
        (
            _abi.PutOptions,
            {"size": 0, "replicas": 8, "flags": 12, "soft_pin_ttl_ms": 16, "preferred_segments": 24, "groups": 48},
        ),
        (_abi.GetOptions, {"size": 0, "flags": 8, "offsets": 16, "allocate": 24, "context": 32}),
    ],
)
def test_options_only_grow_at_their_end(options, released):
    assert {name: getattr(options, name).offset for name in released} == released
    last = getattr(options, options._fields_[-1][0])
    assert last.offset + last.size == ctypes.sizeof(options), "a later field could hide in the padding; widen this one"


def test_options_from_an_older_header_gain_the_defaults(tmp_path):
    """The caller has today's header, and the library's part one with a further option, whose default is 7."""
    later = (ROOT / "include/mooncake.h").read_text()
    later = later.replace("} mooncake_put_options;", "int64_t later; } mooncake_put_options;")
    (tmp_path / "mooncake.h").write_text(re.sub(r"(#define MOONCAKE_PUT_OPTIONS_INIT[^#;]*?)}\n", r"\1, 7}\n", later))
    for name in ("bridge.h", "mooncake_engine.h"):
        shutil.copy(LIBRARY / name, tmp_path)
    (tmp_path / "library.c").write_text(r"""
        #include <stdio.h>
        #include "bridge.h"
        void show(const void *given) {
            mooncake_put_options *options = WHOLE_PUT_OPTIONS(given);
            options->size == sizeof *options ? printf("%d,%d\n", options->replicas, (int)options->later) : puts("no");
        }
    """)
    (tmp_path / "caller.c").write_text("""
        #include <mooncake.h>
        void show(const void *given);
        int main(void) {
            struct { mooncake_put_options options; int64_t beyond; } old = {MOONCAKE_PUT_OPTIONS_INIT, -1};
            old.options.replicas = 3;
            show(NULL);
            show(&old);
            old.options.size += 4;
            show(&old);
            old.options.size = 48;
            show(&old);
        }
    """)
    run(["gcc", "-O2", "-Wall", "-Werror", f"-I{ROOT}/include", "caller.c", "library.c"], cwd=tmp_path)
    assert run([tmp_path / "a.out"]).stdout.split() == ["1,7", "3,7", "no", "no"]
