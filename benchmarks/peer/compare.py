#!/usr/bin/env python3
"""Runs the same Python workloads on this project and on Mooncake, in turn, and prints a table.

Paths:  tcp   a holder in another process, with MC_FORCE_TCP=1
        host  a holder in another process on this host, default settings
        dummy a mooncake_client on this host, and setup_dummy: Mooncake's quickest way to it
        own   the client holds the segment itself

docs/performance.md describes the method.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import platform
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

import chart
import workload

PATHS = ("tcp", "host", "dummy", "own")
# Mooncake's best known TCP settings. Both sides get them; this project reads neither.
SETTINGS = {"MC_TCP_ENABLE_CONNECTION_POOL": "1", "MC_TCP_SLICE_SIZE": str(1 << 20)}
RUN_LIMIT_SECONDS = 600


@dataclass
class Row:
    """Seconds per call on each side, one figure per round."""

    path: str
    name: str
    ours: list[float] = field(default_factory=list)
    peer: list[float] = field(default_factory=list)

    def ratios(self) -> list[float]:
        """Pairs the runs of one round, which saw the machine in much the same state."""
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]


def run_workload(venv: Path, argument: str, *flags: str, script: str = workload.__file__) -> str:
    """Returns the result of `script ARGUMENT RESULT_FILE FLAGS`, run by that environment's Python in a new folder."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MC_", "MOONCAKE_", "PYTHONPATH"))}
    env |= SETTINGS | ({"MC_FORCE_TCP": "1"} if argument == "tcp" else {})
    with tempfile.TemporaryDirectory(prefix="bench-peer-") as folder:
        log, result = Path(folder, "log"), Path(folder, "result")
        with log.open("wb") as output:
            child = subprocess.Popen(
                [venv / "bin/python", Path(script).absolute(), argument, result, *flags],
                cwd=folder,
                env=env | {"XDG_STATE_HOME": folder},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            code = child.wait(RUN_LIMIT_SECONDS)
            failure = f"exit code {code}" if code else ""
        except subprocess.TimeoutExpired:
            failure = f"no result within {RUN_LIMIT_SECONDS} s"
        finally:
            # The group holds the master and the holder too.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        if failure:
            tail = log.read_text(errors="replace")[-3000:]
            sys.exit(f"{venv}, {argument}: {failure}. Its output ends:\n{tail}")
        return result.read_text()


def measure(path: str, ours: Path, peer: Path, rounds: int) -> list[Row]:
    rows: dict[str, Row] = {}
    for turn in range(rounds):
        sides = [("ours", ours), ("peer", peer)]
        for side, venv in reversed(sides) if turn % 2 else sides:
            print(f"{path}, round {turn + 1} of {rounds}: {side}", file=sys.stderr, flush=True)
            for name, seconds in json.loads(run_workload(venv, path)).items():
                row = rows.setdefault(name, Row(path, name))
                (row.ours if side == "ours" else row.peer).append(seconds)
    return list(rows.values())


def spread(values: list[float], digits: int | None = None) -> str:
    middle = statistics.median(values)
    if digits is None:
        digits = 2 if middle >= 0.1 else 3
    return f"{middle:,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def table(rows: list[Row]) -> list[str]:
    lines = [
        "| Path | Call | Unit | Ours | Mooncake | Times Mooncake |",
        "|---|---|---|--:|--:|--:|",
    ]
    for row in rows:
        amount, unit = workload.amount_per_call(row.name)
        rates = [spread([amount / seconds for seconds in side]) for side in (row.ours, row.peer)]
        cells = [row.path, row.name, unit, *rates, spread(row.ratios())]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[1] if model else platform.machine()}, Linux {platform.release()}"


def environment(folder: str) -> Path:
    if not Path(folder, "bin/mooncake_master").exists():
        raise argparse.ArgumentTypeError(f"{folder} has no bin/mooncake_master; install that side's wheel into it")
    return Path(folder).absolute()


def add_sides(parser: argparse.ArgumentParser, *, peer_is_optional: bool = False) -> None:
    parser.add_argument("ours", type=environment, help="a virtual environment with this project's wheel")
    nargs = "?" if peer_is_optional else None
    parser.add_argument("peer", type=environment, nargs=nargs, help="a virtual environment with Mooncake's wheel")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_sides(parser)
    parser.add_argument("--paths", default=",".join(PATHS), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every round here")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also draw the ratios here")
    options = parser.parse_args()
    options.paths = options.paths.replace(",", " ").split()
    if not options.paths or not set(options.paths) <= set(PATHS):
        parser.error(f"--paths takes a list of {', '.join(PATHS)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def main() -> None:
    options = parse_arguments()
    # As an exception, SIGTERM unwinds through the code that stops the children.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    ours, peer = options.ours, options.peer
    facts = {
        "ours": run_workload(ours, "version"),
        "peer": run_workload(peer, "version"),
        "machine": describe_machine(),
        "settings": " ".join(f"{name}={value}" for name, value in SETTINGS.items()),
    }
    rows = [row for path in options.paths for row in measure(path, ours, peer, options.rounds)]
    print(
        f"Ours is {facts['ours']}; Mooncake is {facts['peer']}.",
        f"{facts['machine']}; host memory; both sides run with `{facts['settings']}`.",
        f"Each cell is the median of the rounds ({options.rounds}), then the lowest and highest.",
        "",
        *table(rows),
        sep="\n",
    )
    if options.json:
        details = [asdict(row) | {"ratio": statistics.median(row.ratios())} for row in rows]
        options.json.write_text(json.dumps({**facts, "rows": details}, indent=1) + "\n")
    if options.svg:
        by_path = {path: {row.name: row.ratios() for row in rows if row.path == path} for path in options.paths}
        options.svg.write_text(chart.draw(by_path))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("interrupted")
