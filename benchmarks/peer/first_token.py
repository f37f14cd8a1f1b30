#!/usr/bin/env python3
"""Measures vLLM's time to first token with this project, with Mooncake and with no store, and prints a table.

Both virtual environments need vLLM. A run is a side and a path, as in compare.py; the path `none` has no store.
docs/performance.md describes the method.
"""

from __future__ import annotations

import argparse
import json
import signal
import sys
from pathlib import Path
from typing import Any

import compare
import prompts

SIDES = {"ours": "Ours", "peer": "Mooncake"}
PLACES = {"own": "the segment in the engine", "host": "a holder on the host", "tcp": "a holder over TCP"}
RUNS = ["ours:none", *(f"{side}:{path}" for side in SIDES for path in PLACES)]
# Mooncake's way to a holder on its host is TCP already.
DEFAULT_RUNS = [run for run in RUNS if run != "peer:tcp"]
# vLLM caches whole blocks only. Its blocks have 16 tokens on a GPU, and 128 on a CPU.
BLOCK_TOKENS = 128


def rows(run: str, milliseconds: dict[str, list[list[float]]]) -> list[str]:
    side, path = run.split(":")
    if path == "none":
        names = {
            "new": "Computed, with no store",
            "cached": "In vLLM's own cache, with no store",
            "floor": "The floor: the same, plus one pinned copy",
        }
    else:
        names = {
            "stored": f"{SIDES[side]}, {PLACES[path]}",
            "loading": "... of which in the store's get",
            "new": "... a new prompt",
        }
    return [
        f"| {name} | {' | '.join(compare.spread(rounds, digits=0) for rounds in milliseconds[case])} |"
        for case, name in names.items()
        if case in milliseconds
    ]


def lengths(text: str) -> list[int]:
    numbers = sorted({int(word) for word in text.split(",")})
    if any(number <= 0 or number % BLOCK_TOKENS for number in numbers):
        raise argparse.ArgumentTypeError(f"each must be a positive multiple of {BLOCK_TOKENS}")
    return numbers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    compare.add_sides(parser)
    parser.add_argument("--runs", default=",".join(DEFAULT_RUNS), help="default: %(default)s")
    parser.add_argument("--lengths", type=lengths, default="2048,8192,32768", help="in tokens; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--model", choices=prompts.MODELS, default="8b", help="default: %(default)s")
    parser.add_argument("--vllm", type=json.loads, default={}, metavar="JSON", help="more arguments of vllm.LLM")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every time here, after each run")
    options = parser.parse_args()
    options.runs = options.runs.split(",")
    if not set(options.runs) <= set(RUNS):
        parser.error(f"--runs takes a list of {', '.join(RUNS)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not isinstance(options.vllm, dict):
        parser.error("--vllm takes a JSON object")
    return options


def main() -> None:
    options = parse_arguments()
    # As an exception, SIGTERM unwinds through the code that stops the children.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    venvs = {"ours": options.ours, "peer": options.peer}
    facts = {side: compare.run_workload(venv, "version") for side, venv in venvs.items()}
    facts["machine"] = compare.describe_machine()
    given = json.dumps(prompts.Options(options.model, options.lengths, options.rounds, options.vllm))
    results: dict[str, Any] = {}
    for run in options.runs:
        print(f"{run}, run {len(results) + 1} of {len(options.runs)}", file=sys.stderr, flush=True)
        side, path = run.split(":")
        results[run] = json.loads(compare.run_workload(venvs[side], path, given, script=prompts.__file__))
        if options.json:
            options.json.write_text(json.dumps({**facts, "lengths": options.lengths, "runs": results}, indent=1) + "\n")
    print(
        f"Ours is {facts['ours']}; Mooncake is {facts['peer']}.",
        f"{'; '.join(sorted({result['engine'] for result in results.values()}))}; {facts['machine']}.",
        f"Each cell is milliseconds: the median of the rounds ({options.rounds}), then the lowest and highest.",
        "",
        f"| Tokens in the prefix | {' | '.join(f'{length:,}' for length in options.lengths)} |",
        "|---|" + "--:|" * len(options.lengths),
        *(row for run, result in results.items() for row in rows(run, result["milliseconds"])),
        sep="\n",
    )


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("interrupted")
