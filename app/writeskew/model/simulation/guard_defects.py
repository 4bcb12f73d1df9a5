"""Diagnosis of a guard's defects from the steps of two runs.

The violator is the run whose commit exceeded the limit, and it missed a commit of the other run. A
check is a step whose result depends on its snapshot, such as a count. A guard can stop the violator
by one of three mechanisms:

- a counter that every writer increments: the quota row, or a version;
- a check under SERIALIZABLE, which every writer runs in its writing transaction;
- a check with a fresh snapshot, under a lock that both runs hold until they commit.

Every defect of the guard's mechanism is listed, because fixing only some leaves the violation.
"""

from enum import Enum
from typing import NamedTuple

from writeskew.model.guards.steps import GuardStep, StepTrait
from writeskew.model.simulation.attempt import ExecutedStep
from writeskew.model.simulation.event_format import format_run_name
from writeskew.model.simulation.run import Run

_LOCK_TARGETS = {
    "advisory_lock": "advisory",
    "lock_and_count": "advisory",
    "lock_credits": "credits",
    "lock_table": "table",
    "update_quota": "quota",
    "update_operation": "operation",
}
"""The object that each step kind locks, unless its `row` option names one."""


class DefectKind(Enum):
    """The kinds of defect. Each value is a message template with {run} and {step}."""

    UNGUARDED = "{run} inserts without the guard, and nothing in the schema stops it"
    OTHER_GUARD = "{run} does not use the same guard"
    IGNORED_RESULT = "{run} ignored the result of its {step} step, which said to stop"
    UNCHECKED_RESULT = "{run} would carry on whatever its {step} step said"
    NO_RECHECK = "nothing checked again when it wrote"
    NO_LOCK = "no lock made the two take turns"
    LATE_LOCK = "{run} took its lock only afterwards"
    SHARED_LOCK = "a lock FOR SHARE does not keep out another"
    MISSING_ROW = "locking a row that does not exist locks nothing"
    NO_CREDIT_YET = "there was no row yet that both had to lock"
    EARLY_UNLOCK = "{run} released its lock before its own insert was committed"
    EARLY_COMMIT = (
        "the transaction of {run}'s {step} step ended before its own insert was committed"
    )
    TRANSACTION_SNAPSHOT = "above READ COMMITTED no wait renews a transaction's snapshot"
    STATEMENT_SNAPSHOT = "a statement that locks and counts takes its snapshot before the lock"
    NOT_SERIALIZABLE = "SERIALIZABLE raised no error because {run} is not SERIALIZABLE too"


class Defect(NamedTuple):
    kind: DefectKind
    run: Run
    executed_step: ExecutedStep | None = None

    @property
    def description(self) -> str:
        return self.kind.value.format(
            run=format_run_name(self.run), step=self.executed_step and self.executed_step.step.step
        )


class ConflictPair(NamedTuple):
    violator: Run
    violator_steps: list[ExecutedStep]
    other_run: Run
    other_steps: list[ExecutedStep]
    missed_commit_index: int
    """The event index of the other run's commit."""
    first_credit_index: int
    """The event index from which the customer has a credit that can be locked."""


def find_snapshot_index(steps: list[ExecutedStep], check: ExecutedStep) -> int:
    if check.run.program.isolation == "read_committed":
        return check.start_index
    transaction = (
        executed for executed in steps if executed.remaining_commits == check.remaining_commits
    )
    return next(
        (
            executed.start_index
            for executed in transaction
            if not executed.step.has_trait(StepTrait.NO_SNAPSHOT)
        ),
        check.start_index,
    )


def find_serializable_defects(pair: ConflictPair, check: ExecutedStep) -> list[Defect]:
    """List why SSI aborted neither run. It aborts one only if each read what the other wrote."""
    defects = find_early_commit(check)
    if check.step.step == "check_state":  # Both update one row, which conflicts.
        return defects
    if pair.other_run.program.isolation != "serializable":
        defects.append(Defect(DefectKind.NOT_SERIALIZABLE, pair.other_run))
    if checks := [
        executed
        for executed in pair.other_steps
        if executed.step.has_trait(StepTrait.CHECKS_SNAPSHOT)
    ]:
        return defects + find_early_commit(checks[-1])
    return [*defects, Defect(DefectKind.OTHER_GUARD, pair.other_run)]


def find_check_defects(pair: ConflictPair, check: ExecutedStep) -> list[Defect]:
    """List why `check` neither saw the other run's commit nor blocked that run."""
    violator = pair.violator
    snapshot_defects = []
    if violator.program.isolation != "read_committed":
        snapshot_defects.append(Defect(DefectKind.TRANSACTION_SNAPSHOT, violator))
    if check.step.has_trait(StepTrait.CHECKS_SNAPSHOT) and check.step.has_trait(StepTrait.LOCKS):
        snapshot_defects.append(Defect(DefectKind.STATEMENT_SNAPSHOT, violator, check))
    if check.end_index > pair.missed_commit_index:
        if not check.step.has_trait(StepTrait.CHECKS_SNAPSHOT):
            return (
                snapshot_defects
                if find_snapshot_index(pair.violator_steps, check) < pair.missed_commit_index
                else []
            )
        if snapshot_defects:
            return snapshot_defects
    defects_by_lock = [
        _find_lock_defects(pair, executed, check)
        for executed in pair.violator_steps
        if _get_lock_target(executed.step)
    ]
    no_lock = [Defect(DefectKind.NO_LOCK, violator, check), *find_early_commit(check)]
    return min(defects_by_lock, key=len, default=no_lock) + snapshot_defects


def _find_lock_defects(pair: ConflictPair, lock: ExecutedStep, check: ExecutedStep) -> list[Defect]:
    violator, other_run = pair.violator, pair.other_run
    defects = _find_early_release(pair.violator_steps, lock)
    if pair.violator_steps.index(lock) > pair.violator_steps.index(check):
        defects = [Defect(DefectKind.LATE_LOCK, violator, lock), *defects]
        if check.remaining_commits > lock.remaining_commits:
            defects += find_early_commit(check)
    if lock.step.step == "lock_table":  # It blocks every INSERT, whatever the other guard.
        return defects
    if lock.step.row == "missing":
        defects.append(Defect(DefectKind.MISSING_ROW, violator, lock))
    other_locks = [
        executed
        for executed in pair.other_steps
        if _get_lock_target(executed.step) == _get_lock_target(lock.step)
    ]
    if not other_locks:
        defects.append(Defect(DefectKind.OTHER_GUARD, other_run))
    elif other_run.program.guard.steps != violator.program.guard.steps:
        defects += _find_early_release(pair.other_steps, other_locks[-1])
    defects += find_ignored_results(other_locks[-1:])
    if lock is not check:
        defects += find_unchecked_result(lock)
    if all(executed.step.mode == "share" for executed in (lock, *other_locks)):
        defects.append(Defect(DefectKind.SHARED_LOCK, violator, lock))
    if lock.step.step == "lock_credits":
        other_lock = other_locks[-1] if other_locks else pair.other_steps[0]
        snapshots = (
            find_snapshot_index(pair.violator_steps, lock),
            find_snapshot_index(pair.other_steps, other_lock),
        )
        if min(snapshots) < pair.first_credit_index:
            defects.append(Defect(DefectKind.NO_CREDIT_YET, violator, lock))
    return defects


def _get_lock_target(step: GuardStep) -> str | None:
    """Return the object that `step` locks, if another request would lock it too."""
    return step.row or _LOCK_TARGETS.get(step.step)


def _find_early_release(steps: list[ExecutedStep], lock: ExecutedStep) -> list[Defect]:
    if not lock.step.session:
        return find_early_commit(lock)
    is_unlocked = any(executed.step.step == "unlock" for executed in steps[steps.index(lock) :])
    return [Defect(DefectKind.EARLY_UNLOCK, lock.run, lock)] if is_unlocked else []


def find_early_commit(executed: ExecutedStep) -> list[Defect]:
    return (
        [Defect(DefectKind.EARLY_COMMIT, executed.run, executed)]
        if executed.remaining_commits
        else []
    )


def find_ignored_results(steps: list[ExecutedStep]) -> list[Defect]:
    return [
        Defect(DefectKind.IGNORED_RESULT, executed.run, executed)
        for executed in steps
        if not executed.passed
    ]


def find_unchecked_result(executed: ExecutedStep) -> list[Defect]:
    """Report a step that passed, but whose refusal would be ignored after the other fixes."""
    return (
        [Defect(DefectKind.UNCHECKED_RESULT, executed.run, executed)]
        if executed.step.ignore_result
        else []
    )
