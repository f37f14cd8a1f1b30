"""The benchmarks of a fleet run on this wheel, at their smallest."""

import json
import math
import sys

from support import BIN, ROOT, run


def bench(tmp_path, script, *flags):
    figures = tmp_path / "figures.json"
    printed = run([sys.executable, ROOT / "benchmarks/peer" / script, BIN.parent, *flags, "--json", figures]).stdout
    return printed, json.loads(figures.read_text())


def test_a_fleet_joins_a_group(tmp_path):
    printed, figures = bench(tmp_path, "fleet.py", "--members=5", "--processes=2", "--masters=3", "--idle-seconds=0.1")
    assert "| Failed joins | 0 |" in printed
    assert figures["Ours"]["Earlier values lost"] == figures["Ours"]["Newcomers that failed"] == 0
    assert all(figures["Ours"][f"A newcomer's first {call}, in ms"] > 0 for call in ("put", "get"))
    assert figures["Ours"]["TCP sockets for each idle member"] >= 3  # A listener, and a connection to the leader.


def test_newcomers_that_cannot_join_are_counted():
    script = "import fleet, json; fleet.cluster.join = lambda *_: -900; print(json.dumps(fleet.first_calls('', 0)))"
    figures = json.loads(run([sys.executable, "-c", script], cwd=ROOT / "benchmarks/peer").stdout)
    assert figures["Newcomers that failed"] == 9
    assert math.isnan(figures["A newcomer's first put, in ms"])


def test_ranks_give_a_rate_for_each_call(tmp_path):
    printed, figures = bench(tmp_path, "ranks.py", "--ranks=2", "--paths=host", "--pass-mib=32", "--passes=1")
    rows = figures["host"]["Ours"]
    assert len(rows) == printed.count("| host |") == 9
    assert all(row["rate"] > 0 and row["cost"] > 0 for row in rows.values())
