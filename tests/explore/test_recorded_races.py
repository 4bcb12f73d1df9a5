"""Races whose results are known: bugs from public reports, and random races run in every schedule.

recorded/ has every final result and error that PostgreSQL 18.6 gave over all orders of the
statements. For functions.jsonl, those of a twin with the routines' statements in the sessions.
`after_snapshot` has those that need a commit between a statement's snapshot and its lock. A server
without instrumentation gave them once each transaction took its snapshot by a statement of its own.
`inside_insert` has the deadlocks of two simultaneous inserts under an exclusion constraint. A
server without instrumentation gave each within 100 rounds of free-running sessions.
"""

import json
from pathlib import Path

import pytest

from tests.batches import create_batches

DIRECTORY = Path(__file__).parent
KNOWN_BUGS = sorted(DIRECTORY.glob("known_bugs/*.race.sql"))


def read_batches(name):
    lines = (DIRECTORY / f"recorded/{name}.jsonl").read_text().splitlines()
    return create_batches(lines, 10, name)


@pytest.mark.parametrize("path", KNOWN_BUGS, ids=lambda path: path.name)
def test_known_bug_is_found_and_its_fix_is_proved(explore, path):
    text = path.read_text()
    assert f"-- @expect {explore(text)['verdict']}\n" in text


@pytest.mark.parametrize("batch", read_batches("statements") + read_batches("functions"))
def test_random_race_gives_every_recorded_result_and_error(explore, batch):
    for case in map(json.loads, batch):
        result = explore(case["race"])
        for key in ("observed", "errors"):
            further = (case.get(name, {}) for name in ("after_snapshot", "inside_insert"))
            expected = case[key] + [each for results in further for each in results.get(key, [])]
            assert result[key] == sorted(expected, key=json.dumps), case["race"]
