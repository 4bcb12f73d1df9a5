"""Runs serial executions and replays outside the search, and reads how any execution has ended."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from writeskew.explore.equivalence.final_state import FinalState, SessionResult
from writeskew.explore.equivalence.return_values import ReturnValueConverter
from writeskew.explore.equivalence.state_reader import StateReader
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.executor import Executor, TransitionResult
from writeskew.explore.search.transition_system import CRASH, LOST_REPLY, STALL, Transition
from writeskew.trace.events import EventKind

type Trace = Sequence[tuple[Transition, TransitionResult]]


class RecordedRun(NamedTuple):
    """An execution, or the prefix of a serial one in which only some sessions have run."""

    trace: Trace
    order: tuple[int, ...]
    """The indexes of the sessions of `state`."""
    state: FinalState

    @property
    def stall(self) -> Transition | None:
        return next((each for each, _ in self.trace if each.fault == STALL), None)


class RunRecorder:
    def __init__(self, environment: Environment, executor: Executor, reader: StateReader) -> None:
        self.converter = ReturnValueConverter()
        self._is_application = environment.workload.is_application
        self._executor = executor
        self._reader = reader
        classes = [program.symmetry_class for program in executor.programs]
        self.representatives = [classes.index(each) for each in classes]

    def record_execution(self, trace: Trace) -> RecordedRun:
        """Record the execution that the search has just ended."""
        self._reader.start_execution()
        positions = dict.fromkeys(range(len(self.representatives)), -1)
        writers = set()
        for position, (transition, result) in enumerate(trace):
            is_write = result.activity.changes_visible_state
            if is_write or transition.session not in writers:
                positions[transition.session] = position
            if is_write:
                writers.add(transition.session)
        return self._record(trace, tuple(sorted(positions, key=positions.__getitem__)))

    def iter_serial_prefixes(
        self, order: Sequence[int], stall: Transition | None = None, stall_position: int = 0
    ) -> Iterator[RecordedRun]:
        """Run the sessions in `order`, with any `stall` before the step at `stall_position`.

        Yield the state before each session and after the last.
        """
        executor = self._start_execution()
        trace: list[tuple[Transition, TransitionResult]] = []
        yield self._record((), ())
        for count, index in enumerate(order, 1):
            while Transition(index) in executor.get_enabled_transitions():
                transition = stall if stall and len(trace) == stall_position else Transition(index)
                trace.append((transition, executor.execute_transition(transition)))
            if not executor.sessions[index].outcome:
                return
            yield self._record([*trace], tuple(order[:count]))

    def replay(self, run: RecordedRun) -> FinalState | None:
        """Repeat `run`, with shifted sequences if it allows that. Return None if it diverges."""
        for drawn_keys in (run.state.drawn_keys, {}) if run.state.drawn_keys else ({},):
            executor = self._start_execution()
            self._reader.shift_sequences(drawn_keys)
            trace = []
            for transition, recorded in run.trace:
                if (
                    transition.fault != STALL
                    and transition not in executor.get_enabled_transitions()
                ):
                    break
                trace.append((transition, result := executor.execute_transition(transition)))
                if result.signature != recorded.signature:
                    break
            else:
                return self._record(trace, run.order).state
        return None

    def _start_execution(self) -> Executor:
        if self._is_application:
            self._executor.finish_execution()
        self._executor.start_execution()
        self._reader.start_execution()
        return self._executor

    def _record(self, trace: Trace, order: tuple[int, ...]) -> RecordedRun:
        executor = self._executor
        stalled = (executor.programs[each.session] for each, _ in trace if each.fault == STALL)
        sessions = [self._summarize_session(index, trace) for index in order]
        state = self._reader.read_state(sessions, sum(map(executor.get_stall_seconds, stalled)))
        return RecordedRun(trace, order, state)

    def _summarize_session(self, index: int, trace: Trace) -> SessionResult:
        session, representative = self._executor.sessions[index], self.representatives[index]
        outcome = session.outcome
        assert outcome
        location = (f"the return value of {self._executor.programs[representative].name}",)
        value = "an unhandled error" if outcome.failure else outcome.value
        activities = [result.activity for each, result in trace if each.session == index]
        statements = {segment.statement for each in activities for segment, _ in each.segments}
        events = (event for _, result in trace for event in result.events if event.actor == index)
        return SessionResult(
            session.program.name,
            representative,
            self.converter.convert(location, value),
            has_aborted=outcome.has_aborted,
            has_crashed=any(each in ((index, CRASH), (index, LOST_REPLY)) for each, _ in trace),
            has_met_error=bool(session.protocol.error_codes),
            has_effects=any(event.kind is EventKind.EFFECT for event in events),
            has_committed_writes=bool(session.protocol.write_commit_count),
            may_have_skipped_lock=any(
                part.advisory_locks or any(op.reference.skips_locked_rows for op in part.operations)
                for statement in statements
                for part in statement.iter_parts()
            ),
            ignored_relations=self._reader.ignored_relations,
            committed_transactions=[
                release.transaction
                for each in activities
                for release in each.releases
                if release.is_commit
            ],
        )
