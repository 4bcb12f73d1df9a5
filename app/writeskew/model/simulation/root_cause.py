"""Root cause analysis of a violation, from the event log and never from the guard's name."""

from typing import NamedTuple

from writeskew.model.guards.steps import StepTrait
from writeskew.model.simulation.attempt import ExecutedStep, get_last_attempt
from writeskew.model.simulation.event_format import format_run_name
from writeskew.model.simulation.event_loop import Simulation
from writeskew.model.simulation.guard_defects import (
    ConflictPair,
    Defect,
    DefectKind,
    find_check_defects,
    find_early_commit,
    find_ignored_results,
    find_serializable_defects,
    find_snapshot_index,
    find_unchecked_result,
)
from writeskew.model.simulation.run import Run
from writeskew.text_format import format_count, format_sentence

_SNAPSHOT_DEFECTS = (DefectKind.TRANSACTION_SNAPSHOT, DefectKind.STATEMENT_SNAPSHOT)


class LimitViolation(NamedTuple):
    """The first commit that exceeds the limit, and the customer's previous commit."""

    commit_index: int
    violator: Run
    previous_commit_index: int
    other_run: Run | None


class RootCause(NamedTuple):
    violation: LimitViolation
    defects: list[Defect]
    clauses: list[str]
    """The parts of one sentence."""
    check_verb: str = ""
    """If the violator acted on stale data, how it obtained the data, such as "counted"."""
    check_index: int = 0
    """The event index at which it obtained the stale data."""


def find_violation(simulation: Simulation) -> LimitViolation | None:
    runs = simulation.machine.runs
    latest: dict[int, tuple[int, Run]] = {}
    for index, (_, run_number, action, row_count) in enumerate(simulation.events):
        if action == "commit":
            run = runs[run_number]
            if row_count > simulation.scenario.max_count:
                return LimitViolation(index, run, *latest.get(run.customer, (0, None)))
            latest[run.customer] = (index, run)
    return None


def explain_violation(simulation: Simulation) -> str:
    """Explain in one sentence why the invariant did not hold in `simulation`."""
    if cause := find_root_cause(simulation):
        return format_sentence(cause.clauses)
    return "The customer was over the limit before any run began."


def find_root_cause(simulation: Simulation) -> RootCause | None:
    violation = find_violation(simulation)
    if violation is None:
        return None
    violator, other_run = violation.violator, violation.other_run
    steps = get_last_attempt(simulation, violator)
    checks = [executed for executed in steps if executed.step.has_trait(StepTrait.CHECKS_SNAPSHOT)]
    if other_run is None or (violator.is_back_office and not checks):
        defects = [Defect(DefectKind.UNGUARDED, violator)]
        return RootCause(violation, defects, _describe_defects(defects))
    if defects := find_ignored_results(steps)[:1]:
        return RootCause(violation, defects, _describe_defects(defects))
    by_step = {executed.step.step: executed for executed in steps}
    if "update_quota" in by_step:
        return _explain_quota_miss(simulation, violation, by_step["update_quota"])
    other_steps = get_last_attempt(simulation, other_run)
    first_credit_index = _find_first_credit_index(simulation, violator.customer)
    pair = ConflictPair(
        violator, steps, other_run, other_steps, violation.previous_commit_index, first_credit_index
    )
    if "update_version" in by_step:
        return _explain_version_miss(violation, pair, by_step["update_version"])
    if checks:
        return _explain_stale_check(simulation, violation, pair, checks[-1])
    return _explain_missing_check(simulation, violation, pair)


def _find_first_credit_index(simulation: Simulation, customer: int) -> int:
    if simulation.scenario.initial_count:
        return 0
    return next(
        index
        for index, (_, run_number, action, _) in enumerate(simulation.events)
        if action == "commit" and simulation.machine.runs[run_number].customer == customer
    )


def _describe_defects(defects: list[Defect]) -> list[str]:
    return [defect.description for defect in defects]


def _explain_quota_miss(
    simulation: Simulation, violation: LimitViolation, update: ExecutedStep
) -> RootCause:
    """Find the writers that did not increment the quota row, of which there must be one."""
    last_update_passed: dict[int, bool] = {}
    defects = []
    for _, run_number, action, value in simulation.events.iter_range(0, violation.commit_index):
        run = simulation.machine.runs[run_number]
        if not isinstance(action, str) and action.step.step == "update_quota":
            last_update_passed[run_number] = value in action.passing_results
        elif action == "commit" and run.customer == violation.violator.customer:
            if run_number not in last_update_passed:
                defects.append(Defect(DefectKind.OTHER_GUARD, run))
            elif not last_update_passed[run_number]:
                defects.append(Defect(DefectKind.IGNORED_RESULT, run, update))
    first, *others = defects
    clause = first.description
    if first.kind is DefectKind.OTHER_GUARD:
        clause = f"{format_run_name(first.run)} wrote without raising the quota row"
    if others:
        clause += f", and {format_count(len(others), 'other writer')} did not raise the row either"
    return _build_counter_cause(violation, defects, [clause], update)


def _explain_version_miss(
    violation: LimitViolation, pair: ConflictPair, update: ExecutedStep
) -> RootCause:
    defects = find_early_commit(update)
    if other_updates := [
        executed for executed in pair.other_steps if executed.step.step == update.step.step
    ]:
        defects += find_ignored_results(other_updates) + find_early_commit(other_updates[0])
        clauses = _describe_defects(defects)
    else:
        unguarded = (
            f"{format_run_name(pair.other_run)} wrote without the version's conditional update"
        )
        clauses = [*_describe_defects(defects), unguarded]
        defects.append(Defect(DefectKind.OTHER_GUARD, pair.other_run))
    return _build_counter_cause(violation, defects, clauses, update)


def _build_counter_cause(
    violation: LimitViolation, defects: list[Defect], clauses: list[str], update: ExecutedStep
) -> RootCause:
    clauses[-1] += f", so {format_run_name(violation.violator)} was let through"
    return RootCause(
        violation,
        defects + find_unchecked_result(update),
        clauses + _describe_defects(find_unchecked_result(update)),
    )


def _explain_missing_check(
    simulation: Simulation, violation: LimitViolation, pair: ConflictPair
) -> RootCause:
    """Report the missing check, and the defects that a check at the write would still have."""
    violator = pair.violator
    updates = [
        executed for executed in pair.violator_steps if executed.step.step == "update_operation"
    ]
    write = (
        updates
        or [
            executed
            for executed in pair.violator_steps
            if executed.step.has_trait(StepTrait.INSERTS)
        ]
    )[0]
    defects = [Defect(DefectKind.NO_RECHECK, violator, write), *find_check_defects(pair, write)]
    read_index = next(
        index
        for index, (_, run_number, action, _) in enumerate(simulation.events)
        if run_number == violator.number and action == "read"
    )
    stale_read_clause = (
        f"{format_run_name(violator)} acted on what it read at {violator.start_ms:,} ms, "
        f"before {format_run_name(pair.other_run)} committed"
    )
    clauses = [stale_read_clause, *_describe_defects(defects)]
    if "check_versions" in violator.program.step_kinds:
        clauses[1] = "its version check passed, as a new row changes no version that was read"
    return RootCause(violation, defects, clauses, "read", read_index)


def _explain_stale_check(
    simulation: Simulation, violation: LimitViolation, pair: ConflictPair, check: ExecutedStep
) -> RootCause:
    violator = pair.violator
    violator_name, other_name = format_run_name(violator), format_run_name(pair.other_run)
    verb = "checked" if check.step.step == "check_state" else "counted"
    check_description = (
        f"the trigger counted for {violator_name}"
        if check.in_trigger
        else f"{violator_name} {verb}"
    )
    snapshot_index = find_snapshot_index(pair.violator_steps, check)
    _, _, snapshot_action, _ = simulation.events[snapshot_index]
    is_late = check.end_index > pair.missed_commit_index
    if violator.program.isolation == "serializable":
        defects = find_serializable_defects(pair, check)
        clauses = [
            f"{check_description} without seeing {other_name}'s write",
            *_describe_defects(defects),
        ]
    else:
        defects = find_check_defects(pair, check)
        is_late = is_late and all(defect.kind in _SNAPSHOT_DEFECTS for defect in defects)
        if not is_late:
            clause = (
                f"{check_description} before {other_name} committed, so it could not see that write"
            )
            clauses = [clause, *_describe_defects(defects)]
        elif snapshot_action == "snapshot":
            clauses = [
                f"{violator_name} took its snapshot just before {other_name} committed and tried "
                f"its lock just after, so it found the lock free and {verb} from the old snapshot"
            ]
        elif defects[0].kind is DefectKind.TRANSACTION_SNAPSHOT:
            clauses = [
                f"{check_description} after {other_name} had committed, but from a snapshot taken "
                "earlier, as its transaction's first query began and before any wait for a lock",
                *_describe_defects(defects[1:]),
            ]
        else:
            clauses = [
                f"{violator_name} did wait for its lock, but its statement's snapshot is older "
                f"than the wait, so it missed the row that {other_name} added"
            ]
    defects += find_unchecked_result(check)
    clauses += _describe_defects(find_unchecked_result(check))
    if is_late:
        return RootCause(violation, defects, clauses, "took its snapshot", snapshot_index)
    return RootCause(violation, defects, clauses, verb, min(check.start_index, check.end_index))
