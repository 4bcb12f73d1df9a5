"""One exploration, from programs that are ready to race to its result."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from writeskew.errors import Mistake
from writeskew.explore.dependence.profile import Feature
from writeskew.explore.equivalence.state_reader import resolve_ignored_columns
from writeskew.explore.runtime.assumptions import iter_assumptions
from writeskew.explore.runtime.coverage import CoverageRecord
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.executor import Executor
from writeskew.explore.runtime.postgres_system import PostgresSystem
from writeskew.explore.runtime.program import Program
from writeskew.explore.runtime.rules import Rule, RuleChecker
from writeskew.explore.runtime.serial_oracle import SerialOracle
from writeskew.explore.search.portfolio import Search, SearchOptions, SearchResult
from writeskew.explore.search.schedule import Schedule
from writeskew.explore.search.scheduler import Execution, Violation
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.trace.exploration_result import (
    Counterexample,
    ExplorationResult,
    RuleKind,
    SearchStop,
    StopReason,
)
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.verdict import Verdict


class Explorer:
    def __init__(
        self, environment: Environment, programs: Sequence[Program], rules: Sequence[Rule]
    ) -> None:
        self.environment = environment
        self.executor = Executor(environment, programs)
        self.system: PostgresSystem | None = None
        self.checker = RuleChecker(environment, rules)
        self._search_result: SearchResult[Counterexample] = SearchResult()
        self._abort: SearchStop | None = None
        self._oracle: SerialOracle | None = None

    def run(self) -> None:
        for _ in self.iter_executions():
            pass

    def iter_executions(self) -> Iterator[Execution[Counterexample]]:
        """Run the search. While an execution is yielded, the database is in its final state.

        Raise RestoreError if some execution may not have started from the initial state.
        """
        options = self._get_search_options()
        try:
            self.checker.check_initial_state()
            while (yield from self._search_until_revised(options)):
                pass
        except SearchAbortedError as error:
            self._abort = error.stop
        self.close()
        self.environment.restorer.verify()

    def close(self) -> None:
        """Restore the database. Let an application's callables end first, if they can."""
        try:
            if self.environment.workload.is_application and not self._abort:
                with suppress(SearchAbortedError):
                    self.executor.finish_execution()
        finally:
            self.executor.end_execution()

    def build_result(self) -> ExplorationResult:
        environment, search = self.environment, self._search_result
        coverage = self.system.coverage if self.system else CoverageRecord()
        gap = coverage.find_gap(
            environment.workload,
            self.executor.longest_stall_seconds,
            requires_write=not (search.violation or self._abort),
        )
        stop = None if search.is_complete and not gap else self._find_stop(gap)
        violation, counterexample = search.violation, None
        if violation:
            preemption_count = violation.cost.preemption_count
            counterexample = replace(violation.counterexample, preemption_count=preemption_count)
        verdicts = {None: Verdict.SAFE, StopReason.PREEMPTION_BOUND: Verdict.BOUNDED}
        verdict = (
            violation.verdict
            if violation
            else verdicts.get(stop and stop.reason, Verdict.INCONCLUSIVE)
        )
        assumptions = [
            *iter_assumptions(environment.workload, self.executor, coverage),
            *(self._oracle.iter_assumptions() if self._oracle else ()),
        ]
        return ExplorationResult(
            verdict,
            environment.database.server_version,
            environment.isolation.replace(" ", "_"),
            session_count=len(self.executor.programs),
            has_rules=any(rule.kind is not RuleKind.OBSERVE for rule in self.checker.rules),
            execution_count=environment.budget.execution_count,
            seconds=environment.budget.elapsed_seconds,
            stop=stop,
            preemptions_covered=None if gap else search.preemptions_covered,
            errors=sorted(coverage.errors),
            handled_errors=sorted(coverage.handled_errors),
            assumptions=[] if violation else assumptions,
            observed=coverage.observed,
            counterexample=counterexample,
        )

    def _search_until_revised(
        self, options: SearchOptions
    ) -> Generator[Execution[Counterexample], None, bool]:
        """Return whether the workload has shown something that makes the search start again."""
        workload, restorer = self.environment.workload, self.environment.restorer
        revision = workload.revision
        self.close()
        if Feature.HAS_UNORDERED_LIMIT in workload.features:
            restorer.enable_full_reload()
        self._search_result = SearchResult()
        ignored_columns = resolve_ignored_columns(workload.catalog, self.environment.options.ignore)
        if not self.checker.rules:
            self._oracle = SerialOracle(self.environment, self.executor, ignored_columns)
        self.system = PostgresSystem(self.environment, self.executor, self.checker)
        search = Search(self.system, options)
        self._search_result = search.result
        judged_preemptions = None
        try:
            for execution in search:
                yield execution
                if workload.revision == revision:
                    self._check_serial_equivalence(execution)
                if workload.revision != revision:
                    return True
                judged_preemptions = search.result.preemptions_covered
        except SearchAbortedError as error:
            # The search counts an execution as covered before the oracle has judged it.
            search.result.is_complete &= search.result.violation is not None
            search.result.preemptions_covered = judged_preemptions
            # What has just been learned may have changed the steps in the middle of a replay.
            if error.stop.reason is not StopReason.NONDETERMINISM or workload.revision == revision:
                raise
            return True
        return False

    def _check_serial_equivalence(self, execution: Execution[Counterexample]) -> None:
        """Report `execution` if there is no rule, and no serial execution ends as it has."""
        system, best = self.system, self._search_result.violation
        outcomes = [session.outcome for session in self.executor.sessions]
        has_ended = all(each and not (each.failure or each.is_infeasible) for each in outcomes)
        is_redundant = best and best.verdict is Verdict.UNSAFE and best.cost <= execution.cost
        if not (self._oracle and system and has_ended) or is_redundant:
            return
        trace = [(each.step.transition, each.result) for each in system.history]
        if mismatch := self._oracle.find_mismatch(trace):
            counterexample = mismatch.annotate(system.build_counterexample(execution.steps))
            self._search_result.violation = Violation(
                Verdict.UNSAFE, execution.cost, counterexample
            )

    def _get_search_options(self) -> SearchOptions:
        options, rules = self.environment.options, self.checker.rules
        # A violated rule is more severe than an error, so with rules the search continues.
        stop_at = [Verdict.UNSAFE] if rules else [Verdict.UNSAFE, Verdict.FAILS]
        if self.checker.get_rules(RuleKind.OBSERVE):
            stop_at = []
        schedule = None
        if options.schedule is not None:
            try:
                schedule = Schedule.parse(options.schedule, len(self.executor.programs))
            except ValueError as error:
                raise Mistake(SourceLocation("the order"), str(error)) from None
        return SearchOptions(
            stop_at,
            options.preemption_bound,
            options.use_reductions,
            schedule,
            options.portfolio,
        )

    def _find_stop(self, gap: SearchStop | None) -> SearchStop:
        options, search = self.environment.options, self._search_result
        if self._abort:
            return self._abort
        if options.schedule is not None:
            return SearchStop(StopReason.REPLAY_COMPLETED, "Only the pinned order was run.")
        is_bounded = (
            options.preemption_bound is not None
            and search.preemptions_covered == options.preemption_bound
        )
        if search.violation and not (search.is_complete or is_bounded):
            return SearchStop(StopReason.VIOLATION_FOUND, "The search stopped at the first fault.")
        return gap or SearchStop(
            StopReason.PREEMPTION_BOUND, "Orders with more switches were not run."
        )
