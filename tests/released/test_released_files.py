"""The files here were written or accepted by version 1.0.0. They must never be regenerated."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from writeskew.cli import main

TEST_DIRECTORY = Path(__file__).parent

pytestmark = pytest.mark.parametrize("name", ["own-guard", "operation", "order"])


def assert_matches_export(result, name):
    export = json.loads((TEST_DIRECTORY / f"{name}.export.json").read_bytes())
    for part in ("inputs", "metrics", "runs", "back_office"):
        assert result[part] == export[part]
    expected_events, actual_events = (
        [(event["at_ms"], event["run"], event["kind"]) for event in document["trace"]["events"]]
        for document in (export, result)
    )
    assert actual_events == expected_events


@pytest.mark.parametrize("kind", ["export", "scenario"])
def test_released_file_gives_its_exported_result(name, kind):
    result = CliRunner().invoke(
        main, ["simulate", str(TEST_DIRECTORY / f"{name}.{kind}.json"), "--json"]
    )
    assert_matches_export(json.loads(result.stdout), name)


def test_released_link_gives_its_exported_result(client, name):
    query = (TEST_DIRECTORY / f"{name}.query.txt").read_text().strip()
    assert_matches_export(client.get(f"/simulate?{query}").json, name)
    assert client.get(f"/embed?{query}").status_code == 200
    assert client.get(f"/timeline.svg?{query}").status_code == 200
