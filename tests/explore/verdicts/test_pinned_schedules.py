"""A pinned schedule runs once, in every form of its text."""

from pathlib import Path

import pytest

from writeskew.errors import Mistake

RACE_DIRECTORY = Path(__file__).with_name("races")

LOST_UPDATE = """
    -- @setup
    CREATE TABLE t AS SELECT 0 AS n;
    -- @session add copies=2
    SELECT n FROM t \\gset
    UPDATE t SET n = :n + 1;
    -- @finally
    SELECT n = 2 FROM t;
"""


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("inside/function-check-then-lock", "+"),
        ("handlers/deadlock-is-swallowed", ":40P01"),
        ("inside/upsert-two-uniques", ":23505"),
        ("failures/crash-after-effect", ":crash"),
        ("failures/lease-expiry", ":stall"),
    ],
)
def test_schedule_of_a_counterexample_replays(explore, name, word):
    race = (RACE_DIRECTORY / f"{name}.race.sql").read_text()
    found = explore(race)
    assert word in found["order"]
    replayed = explore(race, schedule=found["order"])
    assert (replayed["verdict"], replayed["order"]) == (found["verdict"], found["order"])


@pytest.mark.parametrize("schedule", ["1 2 2 2 1 1", "1 2*4 1*3", "1 1 2 2 1 1 2 2"])
def test_interleaved_schedule_is_not_called_serial(explore, schedule):
    result = explore(LOST_UPDATE, schedule=schedule)
    assert (result["verdict"], result["counterexample"]["is_serial"]) == ("unsafe", False)


def test_schedule_without_a_violation_proves_nothing(explore):
    result = explore(LOST_UPDATE, schedule="1*4 2*4")
    assert (result["verdict"], result["stop_reason"]) == ("inconclusive", "replay_completed")
    assert result["orders"] == 1


@pytest.mark.parametrize("schedule", ["3", "0", "1:later", "1*0", "one"])
def test_malformed_schedule_is_an_input_error(explore, schedule):
    with pytest.raises(Mistake):
        explore(LOST_UPDATE, schedule=schedule)


@pytest.mark.parametrize(
    ("name", "schedule", "verdict"),
    [
        ("deadlock-row-order", "2 1 2 2:40P01", "fails"),
        ("upsert-by-select", "1 2 2 2 1", "fails"),
        ("oversell", "1 1 1 1 2 2 2 2 2 2 1 1", "unsafe"),
        ("job-claimed-twice", "1 1 1 1 2 2 2 2 2 2 2 2 2 1 1 1 1 1", "unsafe"),
        ("last-admin", "1 1 2 2 2 1", "unsafe"),
    ],
)
def test_schedule_from_version_1_0_0_replays(explore, name, schedule, verdict):
    race = (Path(__file__).parents[1] / "known_bugs" / f"{name}.broken.race.sql").read_text()
    assert explore(race, schedule=schedule)["verdict"] == verdict
