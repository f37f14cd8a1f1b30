"""Each listed difference is still as the list says, on both sides."""

import ast

import pytest
from differences import CASES


@pytest.mark.parametrize("name", CASES)
def test_difference(on_both_sides, name):
    results = [ast.literal_eval((folder / "result").read_text()) for folder in on_both_sides("differences.py", name)]
    assert tuple(results) == CASES[name].expected
