"""The same seeded calls give the same results and bytes with Mooncake's wheel and with ours."""

import math

import pytest


def first_difference(theirs, ours):
    lines = theirs.read_text().splitlines(), ours.read_text().splitlines()
    assert any(" -> " in line for line in lines[0]), "the play made no call"
    for index, (expected, got) in enumerate(zip(*lines, strict=True)):
        if expected != got:
            before = [line for line in lines[0][:index] if " -> " in line][-3:]
            return "\n".join([f"{ours}:{index + 1}", *before, f"Mooncake: {expected}", f"Ours:     {got}"])
    return None


@pytest.mark.parametrize(
    ("theme", "share"),
    [
        ("store_plays.Values", 1),
        ("store_plays.Groups", 0.25),
        ("store_plays.Sessions", 1),
        ("store_plays.Tasks", 0.15),
        ("store_plays.Segments", 0.1),
        ("engine_plays.Transfers", 0.5),
        ("tensor_plays.Tensors", 0.5),
    ],
)
def test_results_are_equal(on_both_sides, request, theme, share):
    first, count = request.config.getoption("first_seed"), math.ceil(request.config.getoption("seeds") * share)
    seeds = range(first, first + count)
    theirs, ours = on_both_sides("play.py", theme, *seeds)
    differences = filter(None, (first_difference(theirs / f"{seed}.txt", ours / f"{seed}.txt") for seed in seeds))
    if report := "\n\n".join(differences):
        pytest.fail(report, pytrace=False)
