"""The executor as a transition system: it adds each new step's access set, state and verdict."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from writeskew.explore.dependence.access_set import AccessSet, are_dependent
from writeskew.explore.dependence.activity import AccessSetBuilder, Activity, Transaction
from writeskew.explore.dependence.profile import ROW_ORDER, Feature
from writeskew.explore.runtime.anomalies import RecordedStep
from writeskew.explore.runtime.counterexample import build_counterexample
from writeskew.explore.runtime.coverage import CoverageRecord
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.executor import Executor, TransitionResult
from writeskew.explore.runtime.full_scans import iter_full_scans
from writeskew.explore.runtime.replay_pipeline import PipelineMismatchError
from writeskew.explore.runtime.rules import RuleChecker, is_true
from writeskew.explore.runtime.running_statement import RunningStatement
from writeskew.explore.runtime.serial_executions import SerialResults
from writeskew.explore.runtime.state_digest import compute_state_digest
from writeskew.explore.runtime.wait_inspection import explain_wait, find_redundant_wait
from writeskew.explore.search.transition_system import SearchAbortedError, Step, Transition
from writeskew.trace.events import EventKind
from writeskew.trace.exploration_result import (
    MAX_OBSERVED_RESULTS,
    Counterexample,
    History,
    RuleKind,
    RuleViolation,
    StopReason,
)
from writeskew.trace.sqlstates import LOCK_NOT_AVAILABLE, QUERY_CANCELED
from writeskew.trace.statement_result import StatementResult
from writeskew.trace.verdict import Verdict

_TIMEOUTS = (LOCK_NOT_AVAILABLE, QUERY_CANCELED)


class Inspection(NamedTuple):
    """What is kept of a step, as its `accesses`."""

    access_set: AccessSet
    activity: Activity
    has_pending_invariants: bool
    """A session's lock has kept an invariant from being evaluated since the last commit."""
    scanned_relations: frozenset[int]
    """Those that it adds to its transaction's."""


class PostgresSystem:
    def __init__(self, environment: Environment, executor: Executor, checker: RuleChecker) -> None:
        self.symmetry_classes = [program.symmetry_class for program in executor.programs]
        self.coverage = CoverageRecord()
        self.history: list[RecordedStep] = []
        """Of the current execution."""
        self._commits: list[Transaction] = []
        self._environment = environment
        self._workload = environment.workload
        self._executor = executor
        self._checker = checker
        self._builder = AccessSetBuilder(self._workload, checker.find_invariant_relations())
        self._serial_results = SerialResults(executor, checker)
        self._violation: RuleViolation | None = None
        self._is_infeasible = False
        """The last step is no part of the race after all, so nothing is concluded from it."""

    def reset(self) -> None:
        if self._workload.is_application:  # A callable that is cut off may upset its pool or loop.
            self._executor.finish_execution()
        self._executor.start_execution()
        self._builder.start_execution()
        self.history, self._commits, self._is_infeasible = [], [], False

    def get_enabled_transitions(self) -> list[Transition]:
        return [] if self._is_infeasible else self._executor.get_enabled_transitions()

    def execute_transition(
        self, transition: Transition, recorded: Collection[Step] = (), upcoming: Iterable[Step] = ()
    ) -> Step:
        executor, mover = self._executor, transition.session
        running = executor.sessions[mover].protocol.running
        earlier = next(iter(recorded), None)
        if earlier and self._workload.has_repeatable_text:
            executor.sessions[mover].pipeline.expect(_iter_plain_statements(mover, upcoming))
        try:
            result = executor.execute_transition(transition, earlier.blocked if earlier else None)
        except PipelineMismatchError as error:
            self._workload.has_repeatable_text = False
            self._workload.revision += 1
            raise SearchAbortedError(StopReason.NONDETERMINISM, str(error)) from None
        if running and transition.ends_wait:
            self._check_injected_error(transition, running, result)
        outcomes = (executor.sessions[index].outcome for index in result.sessions)
        self._is_infeasible |= any(outcome and outcome.is_infeasible for outcome in outcomes)
        step = next((each for each in recorded if each.signature == result.signature), None)
        if step:
            self._builder.add_aliases(result.activity, step.accesses.activity)
            result.activity.add_full_scans(step.accesses.scanned_relations)
        elif earlier and not executor.has_woken:
            raise SearchAbortedError(
                StopReason.NONDETERMINISM,
                f"The same steps in the same order went another way at a step of "
                f"{executor.describe_statement(mover)}. Something other than the order decides, "
                "such as chance or the time.",
            )
        else:
            step = self._inspect_step(transition, result)
        for index in result.sessions & executor.blocked.keys():
            waiting = executor.sessions[index].protocol.running
            if waiting and step.accesses.access_set.is_opaque:  # It may get an unknown lock.
                waiting.transaction.features |= Feature.OPAQUE
        self._commits += (each for each, is_commit in result.activity.releases if is_commit)
        self.history.append(RecordedStep(step, step.accesses.access_set, result))
        return step

    def are_dependent(self, first: Step, second: Step) -> bool:
        if not self._environment.options.use_reductions:
            return True
        return are_dependent(first.accesses.access_set, second.accesses.access_set)

    def build_counterexample(self, steps: Sequence[Step]) -> Counterexample:
        executor, violation = self._executor, self._violation
        failures = (each.outcome.failure for each in executor.sessions if each.outcome)
        started = (each for each in executor.sessions if each.has_started)
        return build_counterexample(
            self._workload.catalog,
            self._get_history(),
            self.history,
            violation,
            None if violation else next(filter(None, failures), None),
            self._checker.read_tables(violation) if violation else {},
            self._checker.find_violated_relations(violation) if violation else (),
            {each.protocol.index for each in started if not each.outcome},
        )

    def _get_history(self, last: TransitionResult | None = None) -> History:
        results = [*(each.result for each in self.history), *filter(None, [last])]
        events = [*self._executor.start_events, *(e for result in results for e in result.events)]
        return History([program.name for program in self._executor.programs], events)

    def _check_injected_error(
        self, transition: Transition, running: RunningStatement, result: TransitionResult
    ) -> None:
        """Prune a timeout that was tried for a routine's handler, and that nothing has handled."""
        index, sqlstate = transition
        results = (event.result for event in result.events if event.actor == index)
        if sqlstate in running.timeouts and any(r and r.sqlstate == sqlstate for r in results):
            self._is_infeasible = not self._executor.programs[index].can_handle(sqlstate)

    def _inspect_step(self, transition: Transition, result: TransitionResult) -> Step:
        executor, activity = self._executor, result.activity
        if observers := sorted(self._workload.instrumentation_observers):
            raise SearchAbortedError(
                StopReason.VISIBLE_INSTRUMENTATION,
                f"The race uses {' and '.join(observers)}, which the explorer's pauses would "
                "affect, so no result could be trusted. Leave that out of the race.",
            )
        for index in result.sessions & executor.blocked.keys():
            activity.is_opaque |= not explain_wait(
                self._environment.connection, executor, index, activity
            )
        # A deadlock disables every other session until its victim is chosen.
        activity.is_opaque |= bool(executor.deadlocked) or self._is_infeasible
        activity.is_opaque |= transition.ends_wait and transition.fault not in _TIMEOUTS
        if not transition.fault:
            mover = transition.session
            activity.awaited = find_redundant_wait(self._workload, executor, mover, activity)
        scanned = frozenset(iter_full_scans(self._environment.connection, executor, result))
        activity.add_full_scans(scanned)
        access_set = self._builder.build_access_set(activity)
        self._observe_shared_values(activity)
        sessions = [executor.sessions[index] for index in result.sessions]
        self.coverage.record_step(activity, access_set, [] if self._is_infeasible else sessions)

        self._violation = None
        has_pending_invariants = (
            bool(self.history) and self.history[-1].step.accesses.has_pending_invariants
        )
        verdict = state = None
        if not self._is_infeasible:
            if has_pending_invariants or activity.changes_visible_state:
                has_pending_invariants = not self._check_invariants()
            is_over = all(session.outcome for session in executor.sessions)
            if is_over:
                self.coverage.record_execution([*(each.result for each in self.history), result])
                self._check_final_rules(result)
            is_waiting = executor.blocked or any(each.is_suspended for each in executor.sessions)
            is_blocked_forever = is_waiting and not executor.get_enabled_transitions()
            has_failure = any(each.outcome and each.outcome.failure for each in executor.sessions)
            if self._violation or has_failure or is_blocked_forever:
                verdict = Verdict.UNSAFE if self._violation else Verdict.FAILS
            if activity.releases and not is_over:
                state = compute_state_digest(
                    self._environment, executor, has_rules=bool(self._checker.rules)
                )
        points = {index: executor.sessions[index].point for index in result.sessions}
        return Step(
            transition,
            result.signature,
            result.sessions,
            Inspection(access_set, activity, has_pending_invariants, scanned),
            frozenset(executor.blocked),
            frozenset(
                index for index, point in points.items() if point and point.is_inside_statement
            ),
            sum(event.kind is not EventKind.PAUSE for event in result.events),
            verdict,
            state,
            activity.awaited is not None and not access_set.is_opaque,
        )

    def _observe_shared_values(self, activity: Activity) -> None:
        """Tell the workload which columns are read in rows that another session has written."""
        for segment, transaction in activity.segments if self._commits else ():
            columns = segment.statement.observed_columns
            for read in (read for part in segment.parts for read in part.reads):
                writers = {each.session for each in self._commits if each.has_written(read)}
                if writers - {transaction.session}:
                    # The rows of one session are in the order in which it wrote them.
                    is_mixed = read in segment.reads and (
                        len(writers) > 1 or transaction.has_written(read, before=segment)
                    )
                    self._workload.observe_columns(
                        (relation, column)
                        for relation, column in columns
                        if relation == read.relation and (is_mixed or column != ROW_ORDER)
                    )

    def _check_invariants(self) -> bool:
        """Return whether all of them could be evaluated."""
        is_complete = True
        for rule in self._checker.get_rules(RuleKind.INVARIANT):
            result = self._checker.evaluate(rule, self._executor.is_session_pid)
            if result is None:
                is_complete = False
            elif not is_true(rule, result):
                self._violation = self._violation or rule.create_violation(result)
        return is_complete

    def _check_final_rules(self, last: TransitionResult) -> None:
        observed = self.coverage.observed
        for rule in (each for each in self._checker.rules if each.kind is not RuleKind.INVARIANT):
            result = self._checker.evaluate(rule) or StatementResult()
            if rule.kind is RuleKind.OBSERVE:
                rows = ((f"ERROR {result.sqlstate}",),) if result.sqlstate else result.rows
                if rows not in observed and len(observed) < MAX_OBSERVED_RESULTS:
                    observed[rows] = self._get_history(last)
            elif rule.kind is RuleKind.SERIAL:
                self._violation = self._violation or self._serial_results.find_violation(
                    rule, result
                )
            elif not is_true(rule, result):
                self._violation = self._violation or rule.create_violation(result)


def _iter_plain_statements(session: int, steps: Iterable[Step]) -> Iterator[str]:
    """Yield the text of each of `steps`, as long as `session` ran it alone and undisturbed."""
    for step in steps:
        activity: Activity = step.accesses.activity
        if step.transition != (session, "") or not activity.is_plain_statement:
            return
        yield from activity.queries
