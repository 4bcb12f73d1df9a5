"""The reference figures, and what PostgreSQL 17.6 did, through POST /simulate."""

import json
from pathlib import Path

import pytest

CASE_FILES = sorted((Path(__file__).parent.parent / "cases").glob("*.jsonl"))


def select_expected_keys(expected, actual):
    """Return `actual` without the keys that `expected` lacks, recursively."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {
            key: select_expected_keys(expected[key], actual[key])
            for key in expected
            if key in actual
        }
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return list(map(select_expected_keys, expected, actual, strict=True))
    return actual


@pytest.mark.parametrize("path", CASE_FILES, ids=lambda path: path.stem)
def test_every_recorded_case_gets_its_recorded_result(client, path):
    cases = [json.loads(line) for line in path.read_text().splitlines()]
    assert cases
    for case in cases:
        result = client.post("/simulate", json=case["request"]).json
        assert select_expected_keys(case["expect"], result) == case["expect"], case["request"]
