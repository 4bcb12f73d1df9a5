"""Which scheduler runs when: one that proves, beside others that find violations early.

1. DPOR runs until it meets a schedule that needs a failure or a second preemption. Sessions that
   are independent, or that a lock serializes, are proved before that.
2. Every schedule with one preemption at a conflict runs. Most real violations need no more.
3. DPOR runs to its end. If that takes long, it shares the budget with higher preemption bounds and
   with PCT, as it may come late to a simple violation and proves nothing if it is cut short.
4. After a violation, bounded searches look for the counterexample with the lowest cost.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count, cycle, islice, product
from typing import NamedTuple

from writeskew.explore.search.dfs import DepthFirstScheduler
from writeskew.explore.search.dpor import DporScheduler
from writeskew.explore.search.pct import PctScheduler
from writeskew.explore.search.preemption_bounded import PreemptionBoundedScheduler, SearchBounds
from writeskew.explore.search.round_robin import RoundRobinScheduler
from writeskew.explore.search.schedule import ReplayScheduler, Schedule
from writeskew.explore.search.scheduler import Execution, Scheduler, Violation, run_execution
from writeskew.explore.search.transition_system import TransitionSystem
from writeskew.trace.verdict import Verdict

MAX_EXCLUSIVE_BOUNDED_EXECUTIONS = 1_000
"""After these, DPOR runs even if the schedules with one preemption are not yet covered."""
UNSHARED_DPOR_EXECUTIONS = 256
DPOR_EXECUTIONS_PER_SHARED_ONE = 8
MAX_STEPS_PAST_ERROR = 10_000
"""Spent on looking for a violated rule, once an error has been found."""
MAX_SHRINKING_STEPS = 3_000


class PortfolioOptions(NamedTuple):
    min_dpor_executions: int = 0
    """Stage 1 lasts at least this long, so that a short proof does not pay for stage 2."""
    includes_round_robin: bool = False
    """Run that schedule too, although it exceeds the preemption bound."""


class SearchOptions(NamedTuple):
    stop_at: Collection[Verdict] = (Verdict.UNSAFE,)
    """If it is empty, every schedule is covered whatever is found."""
    preemption_bound: int | None = None
    use_reductions: bool = True
    schedule: Schedule | None = None
    """The only one to run."""
    portfolio: PortfolioOptions = PortfolioOptions()


@dataclass
class SearchResult[Counterexample]:
    violation: Violation[Counterexample] | None = None
    is_complete: bool = False
    preemptions_covered: int | None = None


class Search[Counterexample]:
    """An iterator of executions. `result` holds what those so far have shown."""

    def __init__(self, system: TransitionSystem[Counterexample], options: SearchOptions) -> None:
        self.result: SearchResult[Counterexample] = SearchResult()
        self._system = system
        self._options = options

    def __iter__(self) -> Iterator[Execution[Counterexample]]:
        result, options = self.result, self._options
        if options.schedule is not None:
            yield self._run(ReplayScheduler(options.schedule))
            return
        step_count = 0
        for execution in self._cover_schedules():
            yield execution
            if violation := result.violation if options.stop_at else None:
                step_count += len(execution.steps)
                if violation.verdict in options.stop_at or step_count > MAX_STEPS_PAST_ERROR:
                    break
            if result.is_complete:
                break
        step_count = 0
        for execution in self._shrink_violation():
            yield execution
            step_count += len(execution.steps)
            if step_count > MAX_SHRINKING_STEPS:
                return

    def _cover_schedules(self) -> Iterator[Execution[Counterexample]]:
        system, options = self._system, self._options
        if options.preemption_bound is not None:
            if options.portfolio.includes_round_robin:
                yield from self._exhaust(RoundRobinScheduler())
            for bound in dict.fromkeys(
                [min(options.preemption_bound, 1), options.preemption_bound]
            ):
                yield from self._cover_bounds(SearchBounds(bound))
            return
        dpor = DporScheduler(system)
        proof = self._prove(dpor if options.use_reductions else DepthFirstScheduler(system))
        yield (first := next(proof))
        for index in range(MAX_EXCLUSIVE_BOUNDED_EXECUTIONS * options.use_reductions):
            if not dpor.is_shallow and index >= options.portfolio.min_dpor_executions:
                break
            yield next(proof)
        bounded = self._cover_bounds(SearchBounds(1, allows_failures=False))
        yield from islice(bounded, MAX_EXCLUSIVE_BOUNDED_EXECUTIONS)
        yield from islice(proof, UNSHARED_DPOR_EXECUTIONS)
        pct = PctScheduler(len(system.symmetry_classes), len(first.steps))
        higher_bounds = (
            each for bound in count(1) for each in self._cover_bounds(SearchBounds(bound))
        )
        for other in cycle([self._exhaust(pct), higher_bounds]):
            yield from islice(proof, DPOR_EXECUTIONS_PER_SHARED_ONE)
            yield next(other)

    def _prove(self, scheduler: Scheduler) -> Iterator[Execution[Counterexample]]:
        for execution in self._exhaust(scheduler):
            if scheduler.is_exhausted:
                self.result.is_complete = True
                self.result.preemptions_covered = self.result.preemptions_covered or 1
            yield execution

    def _cover_bounds(self, bounds: SearchBounds) -> Iterator[Execution[Counterexample]]:
        result = self.result
        if (
            result.preemptions_covered is not None
            and result.preemptions_covered >= bounds.preemptions
        ):
            return
        scheduler = self._create_bounded_scheduler(bounds)
        for execution in self._exhaust(scheduler):
            if scheduler.is_exhausted and not scheduler.has_skipped_failures:
                result.preemptions_covered = bounds.preemptions
                result.is_complete = not scheduler.has_pruned
            yield execution

    def _shrink_violation(self) -> Iterator[Execution[Counterexample]]:
        """Try the bounds that could hold a cheaper counterexample, in the order of their cost."""
        if self.result.violation is None:
            return
        known = self.result.violation.cost
        session_count = len(self._system.symmetry_classes)
        for allows_failures, divides_statements, sessions, preemptions in product(
            (False, True),
            (False, True),
            range(min(2, session_count), session_count + 1),
            range(known.preemption_count + 2),
        ):
            best = self.result.violation.cost
            limit = (
                bool(best.failure_count),
                best.divides_statement,
                max(best.session_count, 2),
                best.preemption_count,
            )
            if (allows_failures, divides_statements, sessions, preemptions) > limit:
                return
            if divides_statements <= known.divides_statement and sessions <= max(
                known.session_count, 2
            ):
                bounds = SearchBounds(preemptions, sessions, allows_failures, divides_statements)
                yield from self._exhaust(self._create_bounded_scheduler(bounds))

    def _create_bounded_scheduler(self, bounds: SearchBounds) -> PreemptionBoundedScheduler:
        uses_symmetry = self._options.use_reductions
        return PreemptionBoundedScheduler(self._system, bounds, uses_symmetry=uses_symmetry)

    def _exhaust(self, scheduler: Scheduler) -> Iterator[Execution[Counterexample]]:
        while not scheduler.is_exhausted:
            yield self._run(scheduler)

    def _run(self, scheduler: Scheduler) -> Execution[Counterexample]:
        execution = run_execution(self._system, scheduler)
        found, best = execution.violation, self.result.violation
        if found and (best is None or found.rank < best.rank):
            self.result.violation = found
        return execution
