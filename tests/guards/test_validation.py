import pytest

from writeskew.model.guards.catalog import CATALOG
from writeskew.model.guards.steps import Guard, GuardStep
from writeskew.model.guards.validation import InvalidGuardError, validate_guard

INSERT, COUNT, COMMIT = GuardStep("insert"), GuardStep("count"), GuardStep("commit")
SESSION_LOCK = GuardStep("advisory_lock", session=True)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ((COUNT,), r"Step 1 \(count\) is the last, and nothing has been inserted"),
        ((INSERT, INSERT), r"Step 2 \(insert\) inserts a second time"),
        ((COMMIT, INSERT), r"Step 1 \(commit\) has nothing to commit"),
        ((INSERT, COMMIT, COUNT), r"Step 3 \(count\) comes after the insert is committed"),
        (
            (GuardStep("advisory_lock"), GuardStep("unlock"), INSERT),
            r"Step 2 \(unlock\) has nothing",
        ),
        ((SESSION_LOCK, SESSION_LOCK, INSERT), r"Step 2 .* already holds"),
        (
            (GuardStep("advisory_lock", ignore_result=True), INSERT),
            r"Step 1 .* no result to ignore",
        ),
        ((INSERT, GuardStep("check_key")), r"Step 2 .* own credit"),
        ((GuardStep("claim_key"), GuardStep("claim_key"), INSERT), r"Step 2 .* itself claimed"),
        (
            (GuardStep("update_version"), GuardStep("update_version"), INSERT),
            r"Step 2 .* own update",
        ),
        ((INSERT, GuardStep("lock_table", nowait=True)), r"Step 2 .* NOWAIT"),
    ],
)
def test_invalid_guard_error_names_step(steps, message):
    with pytest.raises(InvalidGuardError, match=message):
        validate_guard(Guard(steps), "credit_limit")


def test_trigger_cannot_commit():
    with pytest.raises(InvalidGuardError, match="cannot stand in a trigger") as refusal:
        validate_guard(Guard((INSERT,), trigger=(COUNT, COMMIT)), "credit_limit")
    assert (refusal.value.part, refusal.value.index) == ("trigger", 1)


def test_single_operation_guard_must_update_operation():
    with pytest.raises(InvalidGuardError, match="the operation is still absent"):
        validate_guard(Guard((GuardStep("check_state"), INSERT)), "single_operation")


@pytest.mark.parametrize("race", CATALOG)
def test_built_in_guards_are_valid(race):
    assert [validate_guard(entry.guard, race) for entry in CATALOG[race].values()]
