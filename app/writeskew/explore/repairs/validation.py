"""Whether a repaired file is safe, and whether it still does the work of the original.

A session that does nothing violates no rule, so `safe` is not enough. The serial behavior of the
original is the baseline to which each candidate is held.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from writeskew.explore.race_file.loaded_race import LoadedRace
from writeskew.explore.race_file.parser import RaceFile, RuleScript
from writeskew.explore.race_file.runner import Server, run_with_race
from writeskew.explore.repairs.budget import SharedBudget
from writeskew.explore.repairs.digests import (
    Column,
    compare_digests,
    find_schedule_dependent_columns,
    read_digests,
)
from writeskew.explore.repairs.serial_behavior import (
    SerialBehavior,
    count_aborts,
    record_serial_behavior,
)
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.sql.lexer import tokenize
from writeskew.trace.events import Event, EventKind
from writeskew.trace.exploration_result import ExplorationResult, RuleKind, StopReason
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.verdict import Verdict

LARGE_BUDGET_FRACTION = 0.6
_MAX_COVERAGE_EXECUTIONS = 1_000
_BUDGET_STOPS = (StopReason.TIME_LIMIT, StopReason.EXECUTION_LIMIT)


class RejectionReason(Enum):
    VIOLATION = auto()
    INVALID_SQL = auto()
    DIFFERENT_RESULT = auto()
    """An execution ends with other rows or errors than the original's serial orders."""
    LOST_WORK = auto()
    REPEATED_COMMIT = auto()
    CHANGED_EFFECT = auto()
    """An effect moves into or out of a transaction, or a retry repeats it."""
    BUDGET_EXHAUSTED = auto()
    INCONCLUSIVE = auto()
    """For a reason that no larger budget removes."""


class Rejection(NamedTuple):
    reason: RejectionReason
    sqlstate: str | None = None
    """The unhandled error of a VIOLATION."""


class Proof(NamedTuple):
    result: ExplorationResult
    max_wait_count: int
    max_retry_count: int


class Validator:
    """Validates repairs of `race`. It has one exploration open at a time, to spare connections."""

    def __init__(self, race: RaceFile, server: Server, budget: SharedBudget) -> None:
        """Record the baseline. Raise SearchAbortedError if that does not finish."""
        self._race = race
        self._server = server
        self._budget = budget
        self._original_retries = {script.name: script.retry for script in race.sessions}
        self.baseline = self._record_original()
        self._volatile_columns: set[Column] | None = None
        """Those that differ between two runs of the original, such as times. None until needed."""

    def validate(
        self, repaired: RaceFile, budget_fraction: float, needs_serial_result: bool = False
    ) -> Proof | Rejection:
        """Search `repaired` with `budget_fraction` of the remaining budget.

        With `needs_serial_result`, every execution must end as some serial order does.
        """
        prove = partial(self._search_repaired_race, needs_serial_result=needs_serial_result)
        try:
            options = self._budget.allocate_options(budget_fraction)
            outcome = run_with_race(repaired, self._server, options, prove)
            is_different = outcome == Rejection(RejectionReason.DIFFERENT_RESULT)
            if is_different and self._volatile_columns is None:
                second_run = self._record_original()
                self._volatile_columns = second_run.find_differing_columns(self.baseline)
                if self._volatile_columns:
                    return self.validate(repaired, budget_fraction, needs_serial_result)
        except SearchAbortedError as error:
            return _reject_incomplete(error.stop.reason)
        return outcome

    @cached_property
    def executed_locations(self) -> set[SourceLocation]:
        """The statements of the original that some schedule of a short search runs."""

        def collect_locations(loaded: LoadedRace) -> set[SourceLocation]:
            return {
                SourceLocation(event.file, event.line)
                for _ in islice(loaded.explorer.iter_executions(), _MAX_COVERAGE_EXECUTIONS)
                for event in _get_events(loaded)
            }

        # With an OBSERVE rule, the search continues past the first violation.
        rule = RuleScript(RuleKind.OBSERVE, "", SourceLocation(""), tokenize("SELECT 1", ""))
        options = self._budget.allocate_options(LARGE_BUDGET_FRACTION)
        race = replace(self._race, rules=[rule])
        return run_with_race(race, self._server, options, collect_locations)

    def _record_original(self) -> SerialBehavior:
        def record_verified(loaded: LoadedRace) -> SerialBehavior:
            behavior = record_serial_behavior(loaded)
            loaded.explorer.environment.restorer.verify()
            return behavior

        options = self._budget.allocate_options(LARGE_BUDGET_FRACTION)
        return run_with_race(self._race, self._server, options, record_verified)

    def _search_repaired_race(
        self, loaded: LoadedRace, needs_serial_result: bool
    ) -> Proof | Rejection:
        behavior, baseline = record_serial_behavior(loaded), self.baseline
        ignored_columns = self._volatile_columns or set()
        if needs_serial_result:
            ignored_columns = ignored_columns | find_schedule_dependent_columns(loaded)
        if behavior.effect_positions != baseline.effect_positions:
            return Rejection(RejectionReason.CHANGED_EFFECT)
        differing_columns = behavior.find_differing_columns(baseline) - ignored_columns
        if differing_columns or behavior.abort_counts != baseline.abort_counts:
            return Rejection(RejectionReason.DIFFERENT_RESULT)

        max_counts: Counter[EventKind] = Counter()
        for execution in loaded.explorer.iter_executions():
            if execution.violation:
                failure = execution.violation.counterexample.failure
                sqlstate = failure.result.sqlstate if failure and failure.result else None
                return Rejection(RejectionReason.VIOLATION, sqlstate)
            outcomes = [session.outcome for session in loaded.explorer.executor.sessions]
            if any(outcome and outcome.is_infeasible for outcome in outcomes):
                continue
            events = _get_events(loaded)
            if reason := self._check_aborts(loaded, events) or self._check_retries(loaded, events):
                return Rejection(reason)
            if needs_serial_result and None not in outcomes:
                digests = read_digests(loaded, events)
                if all(
                    compare_digests(digests, each) - ignored_columns for each in baseline.digests
                ):
                    return Rejection(RejectionReason.DIFFERENT_RESULT)
            max_counts |= Counter(event.kind for event in events)

        result = loaded.build_result()
        if result.verdict is not Verdict.SAFE:
            return _reject_incomplete(result.stop and result.stop.reason)
        search_count = result.execution_count - len(behavior.abort_counts)
        result = replace(result, execution_count=search_count)
        return Proof(result, max_counts[EventKind.WAIT], max_counts[EventKind.RETRY])

    def _check_aborts(self, loaded: LoadedRace, events: Sequence[Event]) -> RejectionReason | None:
        """Reject `events` if retries run out, or more work is aborted than in a serial order."""
        counts = count_aborts(loaded, events)
        scripts = (program.script for program in loaded.programs)
        retried = {(each.name, code) for each in scripts for code in each.retry - each.allow}
        is_as_serial = any(counts <= serial for serial in self.baseline.abort_counts)
        return None if is_as_serial and retried.isdisjoint(counts) else RejectionReason.LOST_WORK

    def _check_retries(self, loaded: LoadedRace, events: Sequence[Event]) -> RejectionReason | None:
        """Reject `events` if a retry repeats an effect, or an added retry repeats a commit."""
        earlier_kinds: list[set[EventKind]] = [set() for _ in loaded.programs]
        for event in events:
            kinds, script = earlier_kinds[event.actor], loaded.programs[event.actor].script
            kinds.add(event.kind)
            if event.kind is EventKind.CRASH:
                kinds.clear()
            elif event.kind is EventKind.RETRY:
                if EventKind.EFFECT in kinds:
                    return RejectionReason.CHANGED_EFFECT
                if (
                    EventKind.COMMIT in kinds
                    and script.retry != self._original_retries[script.name]
                ):
                    return RejectionReason.REPEATED_COMMIT
        return None


def _get_events(loaded: LoadedRace) -> list[Event]:
    """Return the events of the execution that has just ended."""
    explorer = loaded.explorer
    assert explorer.system
    step_events = (event for step in explorer.system.history for event in step.result.events)
    return [*explorer.executor.start_events, *step_events]


def _reject_incomplete(reason: StopReason | None) -> Rejection:
    if reason in _BUDGET_STOPS:
        return Rejection(RejectionReason.BUDGET_EXHAUSTED)
    return Rejection(RejectionReason.INCONCLUSIVE)
