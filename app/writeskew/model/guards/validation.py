"""Validation of a guard's steps. An unsafe guard is valid; one with a meaningless step is not."""

from writeskew.errors import WriteskewError
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import INSERT_STEPS, TRIGGER_STEPS, Guard, GuardStep, RaceName

_VERSION_UPDATE_STEPS = ("update_version", "update_operation")


class InvalidGuardError(WriteskewError):
    """The step at the 0-based `index` of the list `part` ("steps" or "trigger") is invalid."""

    def __init__(self, part: str, index: int, step: GuardStep, reason: str) -> None:
        super().__init__(f"Step {index + 1} ({step.step}) {reason}.")
        self.part = part
        self.index = index


def validate_guard(guard: Guard, race: RaceName) -> None:
    """Raise InvalidGuardError for the first invalid step. Options are assumed to be validated."""
    for index, step in enumerate(guard.steps):
        if reason := _find_step_error(step, guard.steps[:index]):
            raise InvalidGuardError("steps", index, step, reason)
    if not _contains_step(guard.steps, *INSERT_STEPS):
        reason = "is the last, and nothing has been inserted: add an insert step"
        raise InvalidGuardError("steps", len(guard.steps) - 1, guard.steps[-1], reason)
    if (required_steps := RACES[race].required_steps) and not _contains_step(
        guard.steps, *required_steps
    ):
        reason = (
            f"is the last, and the operation is still absent: add {' or '.join(required_steps)}"
        )
        raise InvalidGuardError("steps", len(guard.steps) - 1, guard.steps[-1], reason)
    for index, step in enumerate(guard.trigger):
        if step.step not in TRIGGER_STEPS or step.nowait or step.session or step.ignore_result:
            reason = (
                f"cannot stand in a trigger, which takes {', '.join(TRIGGER_STEPS)}, "
                "with no options but row and mode"
            )
            raise InvalidGuardError("trigger", index, step, reason)


def _contains_step(steps: tuple[GuardStep, ...], *kinds: str) -> bool:
    return any(step.step in kinds for step in steps)


def _find_step_error(step: GuardStep, earlier: tuple[GuardStep, ...]) -> str | None:
    commits = [index for index, other in enumerate(earlier) if other.step == "commit"]
    committed = earlier[: commits[-1] + 1] if commits else ()
    transaction = earlier[len(committed) :]
    session_steps = [other for other in earlier if other.session or other.step == "unlock"]
    holds_session_lock = bool(session_steps) and session_steps[-1].session

    if step.step == "unlock":
        if holds_session_lock:
            return None
        return "has nothing to release: only an advisory_lock with session true ends early"
    if _contains_step(committed, *INSERT_STEPS):
        return "comes after the insert is committed, so it can protect nothing"
    if step.step in INSERT_STEPS and _contains_step(earlier, *INSERT_STEPS):
        return "inserts a second time, and a guard inserts once"
    if step.step == "commit" and not transaction:
        return "has nothing to commit"
    if step.session and holds_session_lock:
        return "takes the session lock that the run already holds"
    if step.step == "advisory_lock" and step.ignore_result and not step.nowait:
        return "has no result to ignore: only the try form (nowait) can fail"
    if step.step in ("update_version", "check_state") and _contains_step(
        earlier, *_VERSION_UPDATE_STEPS
    ):
        return "would find the run's own update, and always refuse"
    if step.step == "claim_key" and _contains_step(earlier, "claim_key"):
        return "would find the key that the run has itself claimed"
    if step.step == "check_key" and _contains_step(earlier, *INSERT_STEPS):
        return "would find the run's own credit: put it before the insert"
    table_users = ("lock_table", "lock_credits", *INSERT_STEPS)
    if step.step == "lock_table" and step.nowait and _contains_step(transaction, *table_users):
        return (
            "strengthens a table lock with NOWAIT, which PostgreSQL versions treat differently: "
            "lock the table first, or wait"
        )
    return None
