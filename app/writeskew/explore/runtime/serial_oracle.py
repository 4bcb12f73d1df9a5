"""The oracle when there is no rule: an execution must end as some serial execution does.

It judges between two executions of the search, and runs its own only while no known one matches:

1. The serial execution in the order of the commits, which is the likeliest.
2. A replay of the execution in question, which shows the values that are generated.
3. Every other serial execution.
4. Replays of both sides, to confirm that the difference is not one of generated values.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, count, groupby

from writeskew.explore.equivalence.comparison import (
    Difference,
    Projection,
    compare_states,
    compute_shape,
)
from writeskew.explore.equivalence.final_state import FinalState, SessionResult
from writeskew.explore.equivalence.generated_values import GeneratedValues
from writeskew.explore.equivalence.refusals import is_refusal_possible, is_refused
from writeskew.explore.equivalence.report import Mismatch, iter_assumptions
from writeskew.explore.equivalence.state_reader import StateReader
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.executor import Executor
from writeskew.explore.runtime.recorded_runs import RecordedRun, RunRecorder, Trace
from writeskew.explore.runtime.serial_executions import iter_serial_orders
from writeskew.explore.search.transition_system import STALL, SearchAbortedError, Transition
from writeskew.trace.exploration_result import StopReason

CONFIRMATION_ROUNDS = 3
"""A short value, such as a duration in milliseconds, may be equal in two runs by chance."""


class SerialOracle:
    """Create it while the database is in its initial state."""

    def __init__(
        self, environment: Environment, executor: Executor, ignored_columns: set[tuple[str, str]]
    ) -> None:
        catalog = environment.workload.catalog
        reader = StateReader(environment.connection, environment.restorer, catalog, ignored_columns)
        self._ignored_names = environment.options.ignore
        self._recorder = RunRecorder(environment, executor, reader)
        self._generated = GeneratedValues(catalog)
        self._references: dict[tuple[Transition, ...], RecordedRun] = {}
        """The serial runs, by their transitions."""
        self._replays: dict[FinalState, FinalState] = {}
        """Of the references. Their shifted keys cannot be mistaken for one another."""
        self._covered: set[tuple[tuple[int, ...], Transition | None]] = set()
        """The orders that have been run with all their prefixes, by any stall."""
        self._round_count = CONFIRMATION_ROUNDS

    def find_mismatch(self, trace: Trace) -> Mismatch | None:
        """Judge the execution of `trace`, in which every session has just ended."""
        run = self._recorder.record_execution(trace)
        if _is_serial(trace):
            self._add_references([run])
            return None
        if self._has_match(run) or (self._run_serially(run.order, run) and self._has_match(run)):
            return None
        replayed = self._replay(run)
        if self._has_match(run, replayed):
            return None
        for order in iter_serial_orders(dict(enumerate(self._recorder.representatives))):
            if self._run_serially(order, run) and self._has_match(run, replayed):
                return None
        for round_index in range(self._round_count):
            replayed = self._replay(run) if round_index else replayed
            for reference in self._select_references(run):
                if state := self._replay(reference):
                    self._replays[reference.state] = state
                if self._has_match(run, replayed):
                    return None
        self._round_count = 1
        return self._build_mismatch(run)

    def iter_assumptions(self) -> Iterator[str]:
        states = [reference.state for reference in self._references.values()]
        opaque_types = self._recorder.converter.opaque_types
        return iter_assumptions(states, self._generated, self._ignored_names, opaque_types)

    def _add_references(self, runs: Iterable[RecordedRun]) -> None:
        for run in runs:
            self._references.setdefault(
                (*(each for each, _ in run.trace), *map(Transition, run.order)), run
            )

    def _run_serially(self, order: tuple[int, ...], run: RecordedRun) -> bool:
        """Run `order` unless its states that may match `run` are known. Return whether it ran."""
        needs_prefixes = any(map(is_refusal_possible, run.state.sessions))
        is_known = any(each.order == order and not each.stall for each in self._references.values())
        if (order, run.stall) in self._covered or (is_known and not (needs_prefixes or run.stall)):
            return False
        self._covered |= {(order, run.stall), (order, None)}
        for position in count():  # The last position is past the end, and so has no stall.
            prefixes = [*self._recorder.iter_serial_prefixes(order, run.stall, position)]
            self._add_references(prefixes)
            if not prefixes[-1].stall:
                break
        return True

    def _replay(self, run: RecordedRun) -> FinalState | None:
        if replayed := self._recorder.replay(run):
            self._generated.update_treatments(run.state, replayed)
        return replayed

    def _has_match(self, run: RecordedRun, replayed: FinalState | None = None) -> bool:
        for reference in self._iter_references(run):
            pairs = [(run.state, reference.state)]
            if replayed and reference.state in self._replays:
                pairs.append((replayed, self._replays[reference.state]))
            if any(not each.row_count for pair in pairs for each in self._iter_differences(*pair)):
                return True
        return False

    def _iter_references(self, run: RecordedRun) -> Iterator[RecordedRun]:
        """Yield the serial runs that `run` may equal: with a stall only if `run` has one."""
        sessions = zip(run.order, run.state.sessions, strict=True)
        writers = tuple(index for index, session in sessions if session.has_committed_writes)
        references = sorted(
            self._references.values(),
            key=lambda each: (-len(each.order), each.order[: len(writers)] != writers),
        )
        return (each for each in references if run.stall or not each.stall)

    def _iter_differences(self, actual: FinalState, expected: FinalState) -> Iterator[Difference]:
        for projections in self._iter_projections(actual, expected):
            yield compare_states(*projections, self._generated)

    def _iter_projections(
        self, actual: FinalState, expected: FinalState
    ) -> Iterator[tuple[Projection, Projection]]:
        """Yield each way to pair the sessions. What one returns after a crash is not compared."""
        serial_states = [reference.state for reference in self._references.values()]
        for present in _iter_subsets(actual.sessions, expected.sessions):
            absent = (each for each in actual.sessions if each not in present)
            if all(is_refused(each, serial_states, self._generated) for each in absent):
                compared = [each for each in present if not each.has_crashed]
                for counterparts in _iter_subsets(expected.sessions, compared):
                    yield Projection(actual, compared), Projection(expected, counterparts)

    def _find_nearest(self, run: RecordedRun) -> tuple[RecordedRun, Difference] | None:
        comparisons = (
            (reference, difference)
            for reference in self._iter_references(run)
            for difference in self._iter_differences(run.state, reference.state)
        )
        return min(comparisons, key=lambda each: each[1].row_count, default=None)

    def _select_references(self, run: RecordedRun) -> list[RecordedRun]:
        """Return the nearest serial run, and any that differs only at generated locations."""
        nearest = self._find_nearest(run)
        return [
            reference
            for reference in self._iter_references(run)
            if (nearest and reference is nearest[0])
            or (reference.state not in self._replays and self._has_same_shape(run, reference))
        ]

    def _has_same_shape(self, run: RecordedRun, reference: RecordedRun) -> bool:
        actual, expected = (
            compute_shape(
                (r.node for r in each.state.row_records if r.balance > 0), self._generated
            )
            for each in (run, reference)
        )
        return actual == expected and any(self._iter_projections(run.state, reference.state))

    def _build_mismatch(self, run: RecordedRun) -> Mismatch:
        if nearest := self._find_nearest(run):
            return Mismatch([each.name for each in nearest[0].state.sessions], nearest[1])
        raise SearchAbortedError(
            StopReason.STEP_TIMEOUT,
            "The sessions do not end when they run one after another, so there is no serial "
            "execution to compare with. Give a rule.",
        )


def _iter_subsets(
    sessions: Sequence[SessionResult], pattern: Sequence[SessionResult]
) -> Iterator[Sequence[SessionResult]]:
    """Yield each subset of `sessions` that has the symmetry classes of `pattern`."""
    classes = Counter(each.representative for each in pattern)
    for subset in combinations(sessions, len(pattern)):
        if Counter(each.representative for each in subset) == classes:
            yield subset


def _is_serial(trace: Trace) -> bool:
    turns = [session for session, _ in groupby(each.session for each, _ in trace)]
    return len(turns) == len(set(turns)) and all(
        each.fault in ("", STALL) and len(result.sessions) == 1 for each, result in trace
    )
