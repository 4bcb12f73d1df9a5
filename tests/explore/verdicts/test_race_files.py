"""Each file under races/ gets the verdict of its @expect, with no option and no superuser."""

from pathlib import Path

import psycopg
import pytest

from writeskew.explore.race_file.parser import parse_race_file
from writeskew.explore.runtime.options import Limits

RACE_DIRECTORY = Path(__file__).with_name("races")
VIRTUAL_COLUMN = RACE_DIRECTORY / "defaults/virtual-column.race.sql"
SLOW_RACES = ("woken-statement-waits-again", "function-is-replaced", "three-queue-workers")
STOP_REASONS = {
    "random-order-by-uuid.race.sql": "random_values",
    "remainder-of-clock.race.sql": "random_values",
    "like-partitioned.race.sql": "visible_instrumentation",
    "wait-in-pg-stat-activity.race.sql": "visible_instrumentation",
}


def create_parameter(path):
    marks = [pytest.mark.all_versions] if path.parent.name == "defaults" else []
    marks += [pytest.mark.exhaustive] if path.name.partition(".")[0] in SLOW_RACES else []
    name = path.relative_to(RACE_DIRECTORY).as_posix().removesuffix(".race.sql")
    return pytest.param(path, id=name, marks=marks)


@pytest.mark.parametrize("path", [*map(create_parameter, sorted(RACE_DIRECTORY.glob("*/*.sql")))])
def test_race_gets_its_expected_verdict(explore, plain_dsn, path):
    text = path.read_text()
    if path == VIRTUAL_COLUMN:
        with psycopg.connect(plain_dsn) as connection:
            if connection.info.server_version < 180000:  # It has only stored generated columns.
                text = text.replace("AS (amount * 100)", "AS (amount * 100) STORED")
    result = explore(text, plain_dsn, limits=Limits(max_seconds=600))
    assert result["verdict"] == parse_race_file(text, path.name).expect
    if result["verdict"] == "inconclusive":
        assert result["stop_reason"] == STOP_REASONS.get(path.name, "uninstrumented_function")
