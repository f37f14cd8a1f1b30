"""Starts the commands, which the wheel carries as one program."""

import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn


def become(command: str) -> NoReturn:
    """Replaces this process with the command, which so gets its pid and its signals."""
    # Python ignores these two, and the command would inherit that.
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored, signal.SIG_DFL)
    program = Path(__file__).parent / "lib" / "commands"
    try:
        os.execve(program, [command, *sys.argv[1:]], {**os.environ, "MOONCAKE_GO_COMMAND": command})
    except OSError as error:
        sys.exit(f"{command}: cannot run {program}: {error.strerror}; install the wheel again with pip")


master = partial(become, "mooncake_master")
client = partial(become, "mooncake_client")
bench = partial(become, "mooncake_bench")
ctl = partial(become, "mooncakectl")
rest_server = partial(become, "mc_store_rest_server")
metadata_server = partial(become, "mooncake_http_metadata_server")


def engine_bench() -> NoReturn:
    sys.exit("transfer_engine_bench is not offered by mooncake-go; run `mooncake_bench engine`")


def topology_dump() -> NoReturn:
    sys.exit("transfer_engine_topology_dump is not offered by mooncake-go; run `mooncakectl doctor`")
