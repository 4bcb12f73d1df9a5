"""Only the objects in guards/scenario_types.py may differ between the races."""

import ast
from pathlib import Path

import pytest

import writeskew
from writeskew.model.guards.scenario_types import RACES

PACKAGE = Path(writeskew.__file__).parent


def find_race_comparisons(source):
    """Return the lines of `source` that compare or match against a race name."""
    node_types = (ast.Compare, ast.MatchValue)
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, node_types)
        and any(isinstance(part, ast.Constant) and part.value in RACES for part in ast.walk(node))
    ]


def test_no_code_branches_on_race_name():
    found = {str(path): find_race_comparisons(path.read_text()) for path in PACKAGE.rglob("*.py")}
    assert {path: lines for path, lines in found.items() if lines} == {}


@pytest.mark.parametrize(
    "source",
    [
        'scenario.scenario == "credit_limit"',
        'race not in ("single_operation",)',
        'scenario.race is RACES["credit_limit"]',
        'match race:\n  case "single_operation": pass',
    ],
)
def test_each_comparison_form_is_detected(source):
    assert find_race_comparisons(source)
