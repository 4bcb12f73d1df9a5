"""Executes the transitions of sessions on a real server, and asks the server who is blocked."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from writeskew import wait_graph
from writeskew.explore.dependence.activity import Activity
from writeskew.explore.dependence.profile import CLOCK, Feature
from writeskew.explore.instrumentation.clock import advance_clock, read_clock
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.execution_context import ExecutionContext
from writeskew.explore.runtime.injected_errors import create_error, find_insert_race, has_handler
from writeskew.explore.runtime.program import Program
from writeskew.explore.runtime.running_statement import MAX_PAUSES
from writeskew.explore.runtime.session import Session
from writeskew.explore.runtime.step_protocol import abbreviate_sql
from writeskew.explore.runtime.transaction_tracking import track_commits
from writeskew.explore.search.transition_system import (
    CRASH,
    LOST_REPLY,
    STALL,
    SearchAbortedError,
    Transition,
)
from writeskew.postgres import QueryTimeoutError
from writeskew.postgres.connection import ConnectionClosedError
from writeskew.trace.events import Event, EventKind
from writeskew.trace.exploration_result import StopReason
from writeskew.trace.sqlstates import DEADLOCK_DETECTED, QUERY_CANCELED, UNIQUE_VIOLATION
from writeskew.trace.statement_result import StatementResult

STALL_MARGIN_SECONDS = 1
"""By which the default stall exceeds the workload's longest interval."""


class TransitionResult(NamedTuple):
    sessions: frozenset[int]
    """The transition's session, and the waiters that it may have woken."""
    events: Sequence[Event]
    activity: Activity
    signature: Hashable
    is_inferred: bool
    """It stands for a race inside the insert of one row, which no pause can force."""


class Executor:
    def __init__(self, environment: Environment, programs: Sequence[Program]) -> None:
        self.programs = programs
        self.sessions: list[Session] = []
        """Of the current execution. Empty between two."""
        self.blocked: dict[int, set[int]] = {}
        """Each session that waits, with those that it waits for."""
        self.deadlocked: list[int] = []
        self.has_woken = False
        self.start_events: list[Event] = []
        self._environment = environment
        self._crash_counts: Counter[Hashable] = Counter()
        self._has_stalled = False
        self._may_stall: set[int] = set()
        self._failed_pollers: set[int] = set()
        """The sessions that have polled again in vain, with no other step since."""

    @property
    def fault_state(self) -> object:
        return (
            sorted(map(repr, self._crash_counts.items())),
            self._has_stalled,
            sorted(self._may_stall),
        )

    @property
    def longest_stall_seconds(self) -> float:
        return max(map(self.get_stall_seconds, self.programs))

    def get_stall_seconds(self, program: Program) -> float:
        seconds = program.fault_model.max_stall_seconds
        if seconds is not None:
            return seconds
        longest = self._environment.workload.longest_interval_seconds
        return longest and longest + STALL_MARGIN_SECONDS

    def start_execution(self) -> None:
        environment = self._environment
        self.end_execution()
        environment.budget.start_execution()
        self._context = ExecutionContext(
            environment.workload,
            environment.connection.timeout_resets,
            partial(read_clock, environment.connection),
            shifts_clock=bool(self.longest_stall_seconds),
            can_restore_schema=not environment.restorer.undoes_only_rows,
        )
        self.has_woken = self._has_stalled = False
        self._crash_counts.clear()
        self._may_stall.clear()
        self._failed_pollers.clear()
        if environment.before_execution:
            environment.before_execution()
        for index, program in enumerate(self.programs):
            session = Session(index, program, self._context, environment)
            self.sessions.append(session)
            session.start()
        self.start_events = [
            event for session in self.sessions for event in session.protocol.log.take_events()[0]
        ]

    def finish_execution(self) -> None:
        """Let every session run to its end, with no further preemption or failure."""
        while self.sessions and (enabled := self.get_enabled_transitions()):
            self.execute_transition(min(enabled, key=lambda each: bool(each.fault)))

    def end_execution(self) -> None:
        """Abandon the sessions wherever they are, and restore the database."""
        sessions, self.sessions = self.sessions, []
        if not sessions:
            return
        environment = self._environment
        busy = [session.backend.transport for session in sessions if session.backend]
        if busy:
            environment.monitor.cancel(transport.pid for transport in busy)
        environment.gate.disable_all()
        for transport in busy:
            with suppress(ConnectionClosedError):
                transport.wait_for_result()
            transport.take_notices()
        for session in sessions:
            session.close()
        for program in self.programs:
            program.abandon()
        self.blocked, self.deadlocked = {}, []
        environment.instrumentation.drop_replacements()
        environment.restorer.restore(may_have_ddl=Feature.OPAQUE in environment.workload.features)

    def get_enabled_transitions(self) -> list[Transition]:
        """While sessions are deadlocked, the only choice is the victim."""
        if self.deadlocked:
            return [Transition(index, DEADLOCK_DETECTED) for index in self.deadlocked]
        enabled = [
            Transition(index, fault)
            for index, session in enumerate(self.sessions)
            for fault in self._iter_faults(index, session)
        ]
        if all(each.fault for each in enabled):  # Only then does a suspended session poll again.
            suspended = (index for index, each in enumerate(self.sessions) if each.is_suspended)
            enabled += (Transition(each) for each in suspended if each not in self._failed_pollers)
        return enabled

    def execute_transition(
        self, transition: Transition, likely_blocked: Collection[int] | None = None
    ) -> TransitionResult:
        self._environment.budget.check_time()
        mover, fault = transition
        session, blocked_before = self.sessions[mover], self.blocked
        activity = self._context.activity = Activity()
        is_inferred = fault in (UNIQUE_VIOLATION, DEADLOCK_DETECTED) and not self.deadlocked
        was_polling = session.is_polling
        if fault == STALL:
            self._stall(session)
        elif transition.ends_wait:
            self._cancel_statement(session, fault)
        else:
            if fault:
                self._crash_counts[session.program.fault_model.crash_group] += 1
            session.start_step(fault)
        is_first_step = not session.has_started
        session.has_started = True
        self._wait_until_quiescent(blocked_before if likely_blocked is None else likely_blocked)
        if activity.releases:
            self._instrument_new_tables()
        if was_polling and session.is_polling and mover not in self.blocked:
            self._failed_pollers.add(mover)
        else:
            self._failed_pollers.clear()

        # After a partial rollback, a waiter may have done some work and wait for the same session.
        open_transactions = [backend.transaction for backend in session.protocol.backends]
        is_partial = any(each.transaction in open_transactions for each in activity.releases)
        involved = {mover: None} | {
            index: None
            for index, blockers in blocked_before.items()
            if self.blocked.get(index) != blockers or (mover in blockers and is_partial)
        }
        self.has_woken |= len(involved) > 1
        events: list[Event] = []
        signatures = []
        for index in involved:
            self._report_running_statement(
                index, is_new_wait=index == mover or index not in self.blocked
            )
            own_events, own_signature = self.sessions[index].protocol.log.take_events()
            events += own_events
            signatures.append((index, *own_signature))
            self._may_stall.discard(index)
            if fault != STALL and (is_first_step or self._has_read_clock(activity)):
                self._may_stall.add(index)
        track_commits(activity, self._context.owners)
        signature = (*sorted(signatures), *self.get_enabled_transitions())
        return TransitionResult(frozenset(involved), events, activity, signature, is_inferred)

    def is_session_pid(self, pid: int) -> bool:
        return pid in self._get_owners()

    def describe_statement(self, index: int) -> str:
        """Name the session with that `index`, and the statement that it has in flight."""
        session = self.sessions[index]
        if not (running := session.protocol.running):
            return session.program.name
        line = f"line {running.event.line}, " if running.event.line else ""
        return f"{session.program.name} ({line}{abbreviate_sql(running.event.sql)})"

    def _instrument_new_tables(self) -> None:
        """Until its commit, a new table is visible to no other session, and needs no pauses."""
        workload = self._environment.workload
        if self._context.can_restore_schema and Feature.CHANGES_SCHEMA in workload.features:
            names = self._environment.instrumentation.add_missing_hooks()
            # A waiter that has locked the table may also come later, when it has its hooks.
            if not any(backend.transaction.has_steps for backend in self._context.owners):
                workload.uninstrumented_routines.update(f"the writes to {name}" for name in names)

    def _get_owners(self) -> dict[int, int]:
        return {backend.transport.pid: index for backend, index in self._context.owners.items()}

    def _iter_faults(self, index: int, session: Session) -> Iterator[str]:
        program, point = session.program, session.point
        if index in self.blocked:
            yield from (str(error.sqlstate) for error in self._iter_wait_errors(index))
        elif session.is_suspended:
            yield from {QUERY_CANCELED}.intersection(self._iter_handled_timeouts(session))
        elif point:
            yield ""
            model = program.fault_model
            if self._crash_counts[model.crash_group] < model.max_crashes:
                yield from [CRASH] * point.can_crash + [LOST_REPLY] * point.can_lose_reply
            if (
                index in self._may_stall
                and not self._has_stalled
                and self.get_stall_seconds(program)
            ):
                yield STALL

    def _iter_handled_timeouts(self, session: Session) -> Iterator[str]:
        running = session.protocol.running
        assert running
        for sqlstate in running.timeouts:
            if session.program.can_handle(sqlstate) or has_handler(running.profile, sqlstate):
                yield sqlstate

    def _iter_wait_errors(self, index: int) -> Iterator[StatementResult]:
        session = self.sessions[index]
        running = session.protocol.running
        assert running
        yield from map(create_error, self._iter_handled_timeouts(session))
        has_deferred_check = Feature.HAS_DEFERRED_CHECK in running.transaction.features
        if not (running.profile.may_race_on_insert or has_deferred_check):
            return
        blockers = [self.sessions[blocker] for blocker in self.blocked[index] - {index}]
        backends = (backend for blocker in blockers for backend in blocker.protocol.backends)
        if error := find_insert_race(
            running,
            [segment for backend in backends for segment in backend.transaction.segments],
            # Only the commit of a write has a reply to lose.
            is_blocker_committing=any(b.point and b.point.can_lose_reply for b in blockers),
        ):
            yield error

    def _has_read_clock(self, activity: Activity) -> bool:
        """Return whether a stall may follow. Anywhere else, it equals one after a reading."""
        workload = self._environment.workload
        parts = (part for segment, _ in activity.segments for part in segment.parts)
        return self._context.shifts_clock and (
            self._has_client_clock()
            or CLOCK in activity.sources
            or any(CLOCK in workload.get_ordered_sources(part) for part in parts)
        )

    def _has_client_clock(self) -> bool:
        """Return whether the user has asked for stalls in code that may read its clock anywhere."""
        is_explicit = any(program.fault_model.max_stall_seconds for program in self.programs)
        return is_explicit and self._environment.workload.is_application

    def _stall(self, session: Session) -> None:
        seconds = self.get_stall_seconds(session.program)
        advance_clock(self._environment.connection, seconds)
        session.program.advance_clock(seconds)
        self._has_stalled = True
        self._context.activity.sources.add(CLOCK)
        self._context.activity.is_opaque = self._has_client_clock()
        session.protocol.log.record_fault(EventKind.STALL, f"{seconds:,.12g} s pass.")

    def _cancel_statement(self, session: Session, sqlstate: str) -> None:
        monitor, seconds = self._environment.monitor, self._environment.budget.limits.step_seconds
        errors = self._iter_wait_errors(session.protocol.index)
        error = next((each for each in errors if each.sqlstate == sqlstate), create_error(sqlstate))
        session.protocol.injected_error = error
        session.is_paused, session.point = False, None  # It may be suspended.
        description = self.describe_statement(session.protocol.index)
        session.protocol.error_codes.add(sqlstate)  # A routine may handle it.
        try:
            with self._environment.gate.announce_error(session.pid, sqlstate, error.constraint):
                monitor.cancel([session.pid])
                # A canceled statement still looks blocked for a moment.
                monitor.wait_until_quiescent([session], lambda pid: False, seconds)
        except QueryTimeoutError:
            raise SearchAbortedError(
                StopReason.STEP_TIMEOUT,
                f"A step of {description} went on for {seconds:g} s after it was canceled, as if a "
                "function had handled that and waited again.",
            ) from None

    def _wait_until_quiescent(self, likely_blocked: Collection[int]) -> None:
        monitor, budget = self._environment.monitor, self._environment.budget
        expected = [self.sessions[index] for index in likely_blocked]
        suspected_cycle = None
        while True:
            in_flight = [each for each in self.sessions if each.backend and not each.is_paused]
            try:
                _, blockers = monitor.wait_until_quiescent(
                    in_flight, self.is_session_pid, budget.limits.step_seconds, expected
                )
            except QueryTimeoutError:
                raise self._create_timeout_error() from None
            owners = self._get_owners() if blockers else {}
            self.blocked = {
                session.protocol.index: {owners[pid] for pid in pids}
                for session, pids in blockers.items()
            }
            self.deadlocked = []
            if self.blocked == suspected_cycle or not wait_graph.has_cycle(self.blocked):
                return
            waits = monitor.get_wait_graph(owners)
            waiters = {index: self.sessions[index].pid for index in sorted(self.blocked)}
            self.deadlocked = [index for index, pid in waiters.items() if waits.is_deadlocked(pid)]
            if self.deadlocked:
                return
            # A cycle that a queue's order makes lasts until the server's deadlock check undoes it.
            # One that no lock shows has just been undone, or else is a wait without end.
            is_in_queue = any(map(waits.find_cycle_members, waiters.values()))
            suspected_cycle = None if is_in_queue else self.blocked
            budget.check_time()

    def _report_running_statement(self, index: int, *, is_new_wait: bool) -> None:
        session = self.sessions[index]
        log, running = session.protocol.log, session.protocol.running
        if not running or (session.is_paused and not running.has_unreported_segments):
            return
        if session.is_paused:
            running.report_segments(self._context.activity, is_paused=True)
            pause = replace(running.event, kind=EventKind.PAUSE)
            log.record_event(pause, (pause.kind, pause.function))
            return
        running.segment.is_interrupted = True
        running.report_segments(self._context.activity)
        log.signature.append(EventKind.WAIT)
        if is_new_wait or log.events:
            waits_for = tuple(sorted(self.blocked[index]))
            log.record_event(replace(running.event, kind=EventKind.WAIT, waits_for=waits_for))

    def _create_timeout_error(self) -> SearchAbortedError:
        in_flight = {
            i for i, each in enumerate(self.sessions) if each.backend and not each.is_paused
        }
        index = min(in_flight - self.blocked.keys() or in_flight)
        running = self.sessions[index].protocol.running
        if running and running.pause_count >= MAX_PAUSES and running.profile.probed_resources:
            return SearchAbortedError(
                StopReason.STEP_LIMIT,
                f"{self.describe_statement(index)} has not ended after {MAX_PAUSES:,} steps in its "
                "routines. A loop that retries a lock and changes something needs a limit.",
            )
        return SearchAbortedError(
            StopReason.STEP_TIMEOUT,
            f"A step of {self.describe_statement(index)} neither ended nor waited for another "
            f"session within {self._environment.budget.limits.step_seconds:g} s.",
        )
