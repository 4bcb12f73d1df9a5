"""A repaired file can be safe and still be no fix."""

import pytest

from tests.explore.repairs.conftest import SEARCH_LIMITS
from tests.explore.repairs.races import LOCKED_PAYMENT_RACE, PAYMENT_RACE, SETUP
from writeskew.explore.race_file.parser import parse_race_file
from writeskew.explore.race_file.runner import Server
from writeskew.explore.repairs.budget import SharedBudget
from writeskew.explore.repairs.validation import Rejection, RejectionReason, Validator
from writeskew.explore.runtime.options import ExploreOptions

REPEATABLE_RACE = PAYMENT_RACE.replace("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ")
EFFECT = "SELECT writeskew.record_effect('receipt');\n"


def validate_repair(dsn, original, repaired):
    budget = SharedBudget(ExploreOptions(SEARCH_LIMITS))
    validator = Validator(parse_race_file(original, ""), Server(dsn), budget)
    return validator.validate(parse_race_file(repaired, ""), 1)


@pytest.mark.parametrize(
    ("original", "repaired", "reason"),
    [
        pytest.param(
            PAYMENT_RACE,
            REPEATABLE_RACE.replace("copies=2", "copies=2 allow=40001"),
            RejectionReason.LOST_WORK,
            id="allowed error",
        ),
        pytest.param(
            PAYMENT_RACE,
            REPEATABLE_RACE.replace("copies=2", "copies=2 catch=40001,25P02"),
            RejectionReason.LOST_WORK,
            id="caught error",
        ),
        pytest.param(
            PAYMENT_RACE,
            LOCKED_PAYMENT_RACE.replace("- 10", "- 0").replace("(10)", "(0)"),
            RejectionReason.DIFFERENT_RESULT,
            id="other rows",
        ),
        pytest.param(
            PAYMENT_RACE,
            REPEATABLE_RACE.replace("copies=2", "copies=2 retry=40001\nSELECT 1;"),
            RejectionReason.REPEATED_COMMIT,
            id="repeated commit",
        ),
        pytest.param(
            PAYMENT_RACE.replace("COMMIT;\n", f"COMMIT;\n{EFFECT}"),
            LOCKED_PAYMENT_RACE.replace("COMMIT;\n", f"{EFFECT}COMMIT;\n"),
            RejectionReason.CHANGED_EFFECT,
            id="moved effect",
        ),
        pytest.param(
            PAYMENT_RACE.replace("UPDATE", f"{EFFECT}UPDATE"),
            REPEATABLE_RACE.replace("UPDATE", f"{EFFECT}UPDATE").replace("=2", "=2 retry=40001"),
            RejectionReason.CHANGED_EFFECT,
            id="repeated effect",
        ),
    ],
)
def test_safe_file_that_does_other_work_is_rejected(
    postgres_dsn, explore, original, repaired, reason
):
    assert explore(repaired)["verdict"] == "safe"
    assert validate_repair(postgres_dsn, original, repaired) == Rejection(reason)


def test_retries_that_can_run_out_are_rejected(postgres_dsn):
    """A session has three retries, and the other one commits four conflicting writes."""
    update = "UPDATE accounts SET balance = balance - 10 WHERE id = 1;\n"
    text = f"""{SETUP}-- @session pay retry=40001
BEGIN ISOLATION LEVEL REPEATABLE READ;
{update}COMMIT;
-- @session fees
{update * 4}"""
    assert validate_repair(postgres_dsn, text, text) == Rejection(RejectionReason.LOST_WORK)
