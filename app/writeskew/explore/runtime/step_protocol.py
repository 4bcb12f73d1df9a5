"""How a session's statements become steps, whether a race file or an application issues them.

The methods are generators without I/O. They yield a Query to have it sent, and a SchedulingPoint
where another session may run.

- A statement that no other session can notice, such as BEGIN or SET, is no step of its own.
- A statement outside a transaction is two steps, itself and its commit, so it is wrapped in one.
- If the workload observes now(), the start of a transaction is a step too. So is the arrival of a
  statement whose statement_timestamp() it observes.
- Deferred triggers are a step before the commit that would run them, or else pause inside it.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import cast

from writeskew.explore.dependence.activity import Release, Transaction
from writeskew.explore.dependence.profile import (
    CLOCK,
    RANDOM,
    TRANSACTION_CLOCK,
    Feature,
    StatementProfile,
)
from writeskew.explore.instrumentation.introspection import StatementOrigin
from writeskew.explore.runtime import step_boundaries
from writeskew.explore.runtime.event_log import EventLog, attach_result
from writeskew.explore.runtime.execution_context import ExecutionContext
from writeskew.explore.runtime.injected_errors import convert_cancel
from writeskew.explore.runtime.program import (
    Backend,
    ConnectionLostError,
    Query,
    SchedulingPoint,
    Statement,
    Steps,
)
from writeskew.explore.runtime.running_statement import RunningStatement, SkippedPauses
from writeskew.explore.runtime.transaction_tracking import (
    start_statement,
    track_begin,
    track_result,
)
from writeskew.explore.search.transition_system import CRASH, LOST_REPLY, SearchAbortedError
from writeskew.postgres.restore import RestoreError
from writeskew.sql.rewrite import instrument_statement
from writeskew.sql.statement_kind import (
    StatementKind,
    is_session_setting,
)
from writeskew.trace.events import Event, EventKind
from writeskew.trace.exploration_result import StopReason
from writeskew.trace.statement_result import StatementResult

UNLOCK_ALL = "SELECT pg_advisory_unlock_all()"

_ADVISORY_LOCKS_HELD = """
SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid()
"""
_INSIDE_STATEMENT = SchedulingPoint(can_crash=False, is_inside_statement=True)


class StepProtocol:
    """Of the session with that `index`, in one execution."""

    def __init__(self, index: int, context: ExecutionContext) -> None:
        self.index = index
        self.log = EventLog(index, context)
        self.error_codes: set[str] = set()
        self.write_commit_count = 0
        self.has_session_settings = False
        self.skipped_pauses: set[SkippedPauses] = set()
        self.running: RunningStatement | None = None
        self.injected_error: StatementResult | None = None
        """The error for which the cancel of the running statement stands."""
        self.is_crashing = False
        """The running statement has been canceled to stand for a crash."""
        self._context = context
        self._workload = context.workload
        self._has_turn = self._has_progress = self._loses_reply = False

    @property
    def backends(self) -> list[Backend]:
        return self._context.find_backends(self.index)

    def is_step(self, backend: Backend, statement: Statement) -> bool:
        """Return whether another session could notice `statement`, if `backend` ran it now."""
        return step_boundaries.is_step(self._workload, backend, statement)

    def execute(self, backend: Backend, statement: Statement) -> Steps[StatementResult]:
        """Run `statement`. The result differs from the server's if an injected error ended it."""
        transport = backend.transport
        profile = self._get_profile(backend, statement)
        if Feature.CHANGES_SCHEMA in profile.features and not self._context.can_restore_schema:
            raise RestoreError(
                f"A statement changes more than rows: {abbreviate_sql(statement.sql)}."
            )
        is_step = self.is_step(backend, statement)
        backend.origin = StatementOrigin(statement.sql)
        if is_step and profile.kind is StatementKind.COMMIT:
            return (yield from self._commit(backend, statement))
        if is_step:
            # A procedure that commits is not wrapped, so its own reply is the one to lose.
            commits = Feature.ENDS_TRANSACTION in profile.features and not transport.in_transaction
            yield from self.wait_for_turn(SchedulingPoint(can_lose_reply=True) if commits else None)
        yield from self._claim_backend(backend)
        if not transport.in_transaction and step_boundaries.needs_wrapping(
            statement, profile, is_step=is_step
        ):
            yield from self._begin_implicit_transaction(backend, statement, profile)
        if is_step and statement.executes and self._workload.reads_arrival_time(profile):
            self._record_arrival(backend, statement)
            if self._has_turn:
                yield _INSIDE_STATEMENT
        if is_step:
            yield from self.wait_for_turn(_INSIDE_STATEMENT)  # A BEGIN may have used the turn.
        result = yield from self._send(backend, statement, is_step=is_step)
        if result.sqlstate and backend.transaction.is_implicit:
            yield from self.roll_back(backend)
        if self._loses_reply and statement.executes:
            yield from self._crash("The connection is lost after the commit.")
        return result

    def end_implicit_transaction(self, backend: Backend) -> Steps[StatementResult]:
        """Commit the transaction that was injected around the last statements, if there is one."""
        if not backend.transaction.is_implicit:
            return StatementResult()
        commit = self.log.create_injected_statement("COMMIT")
        if not backend.transaction.has_steps:
            return (yield from self._send(backend, commit, is_step=False, is_hidden=True))
        return (yield from self._commit(backend, commit, "The statement commits."))

    def roll_back(
        self, backend: Backend, message: str = "Ends the failed transaction.", sql: str = "ROLLBACK"
    ) -> Steps[None]:
        """End the open transaction of `backend`, if any. If it holds locks, that is a step."""
        if backend.transport.in_transaction:
            statement = Statement(sql)
            is_step = self.is_step(backend, statement)
            if is_step:
                yield from self.wait_for_turn()
            yield from self._send(backend, statement, message, is_step=is_step)

    def release_session_locks(self, backend: Backend) -> Steps[None]:
        """Do what a disconnect would, as a step, if `backend` may hold an advisory lock."""
        if backend.may_hold_session_locks and not backend.transport.in_transaction:
            held: StatementResult = yield Query(backend, _ADVISORY_LOCKS_HELD)
            backend.may_hold_session_locks = bool(held.rows)
        if backend.may_hold_session_locks:
            yield from self.wait_for_turn()
            statement = self.log.create_injected_statement(UNLOCK_ALL)
            yield from self._send(backend, statement, "Disconnects.", is_step=True)

    def wait_for_turn(self, point: SchedulingPoint | None = None) -> Steps[None]:
        """Yield to the scheduler, unless it has granted a step that is not yet taken."""
        if self._has_turn:
            return
        can_crash = self._has_progress or self._workload.is_application
        fault = yield point or SchedulingPoint(can_crash)
        if fault == CRASH:
            yield from self._crash("The connection is lost.")
        self._has_turn = self._has_progress = True
        self._loses_reply = fault == LOST_REPLY

    def read_client_clock(self) -> Steps[None]:
        """Take a step that only orders what follows among the other readings of the clock."""
        yield from self.take_client_step()
        self._context.activity.sources.add(CLOCK)

    def take_client_step(self) -> Steps[None]:
        """Take a step that sends nothing, for the program's own code that runs next."""
        yield from self.wait_for_turn(_INSIDE_STATEMENT)
        self._has_turn = False

    def record_client_access(self, sources: set[Hashable], *, is_visible: bool) -> None:
        """Order the current step among others with one of `sources`. An invariant may see it."""
        self._context.activity.sources |= sources
        self._context.activity.changes_client_state |= is_visible

    def _get_profile(self, backend: Backend, statement: Statement) -> StatementProfile:
        sql, parameters = statement.sql, statement.parameters
        return self._workload.get_session_profile(sql, parameters, backend.cursors)

    def _claim_backend(self, backend: Backend) -> Steps[None]:
        owners = self._context.owners
        is_first_use = backend not in owners
        if backend.transaction.has_steps and owners.get(backend, self.index) != self.index:
            self._context.activity.is_opaque = True  # Two sessions share one transaction.
            backend.transaction.features |= Feature.OPAQUE
        owners[backend] = self.index
        if is_first_use:
            backend.cursors.clear()
        if (
            is_first_use
            and RANDOM in self._workload.sources
            and not backend.transport.in_transaction
        ):
            yield Query(backend, "SELECT setseed(0)")  # Equal draws are the likeliest to collide.

    def _begin_implicit_transaction(
        self, backend: Backend, statement: Statement, profile: StatementProfile
    ) -> Steps[None]:
        sources = (self._workload.get_ordered_sources(part) for part in profile.iter_parts())
        reads_clock = self._has_turn and (
            any(TRANSACTION_CLOCK in each for each in sources)
            or (statement.needs_transaction and TRANSACTION_CLOCK in self._workload.sources)
        )
        if reads_clock:
            begin = Statement("BEGIN", statement.location, sent_from=statement.sent_from)
            yield from self._send(
                backend, begin, "The statement arrives, which fixes now().", is_step=True
            )
        else:
            message = "Keeps the statement's commit a step apart."
            yield from self._send(backend, Statement("BEGIN"), message, is_step=False)
        backend.transaction.is_implicit = True

    def _record_arrival(self, backend: Backend, statement: Statement) -> None:
        """Fix the statement_timestamp() of `statement`, which has yet to take its snapshot."""
        backend.origin = StatementOrigin(statement.sql, self._context.read_clock())
        self._context.activity.sources.add(CLOCK)
        if self._has_turn:  # Otherwise, the injected BEGIN has shown the arrival.
            event = self.log.create_event(statement, "arrives, which fixes statement_timestamp()")
            self.log.record_event(replace(event, kind=EventKind.PAUSE), EventKind.PAUSE)

    def _commit(
        self, backend: Backend, commit: Statement, message: str = ""
    ) -> Steps[StatementResult]:
        transaction = backend.transaction
        transaction.is_committing = True
        can_commit = not backend.transport.in_failed_transaction
        is_divided = can_commit and step_boundaries.divides_commit(self._workload, transaction)
        if is_divided and step_boundaries.may_defer_further(self._workload, transaction):
            transaction.has_deferred_work = True
        elif is_divided:
            yield from self.wait_for_turn()
            check = Statement("SET CONSTRAINTS ALL IMMEDIATE", commit.location)
            result = yield from self._send(
                backend, check, "The commit runs deferred triggers and checks.", is_step=True
            )
            if result.sqlstate:
                yield from self.roll_back(backend)
                return result
        has_writes = transaction.has_writes
        yield from self.wait_for_turn(SchedulingPoint(can_lose_reply=can_commit and has_writes))
        result = yield from self._send(backend, commit, message, is_step=True)
        if self._loses_reply:
            yield from self._crash("The connection is lost after the commit.")
        return result

    def _crash(self, message: str) -> Steps[None]:
        activity = self._context.activity
        for backend in self.backends:
            backend.deferred_events.clear()
            if backend.transport.in_transaction:
                yield Query(backend, "ROLLBACK")
            if backend.may_hold_session_locks:
                yield Query(backend, UNLOCK_ALL)
            activity.releases += [Release(backend.transaction)] * backend.transaction.has_steps
            activity.releases_session_locks |= backend.may_hold_session_locks
            backend.transaction, backend.may_hold_session_locks = Transaction(), False
            backend.settings.clear()
        self.log.record_fault(EventKind.CRASH, message)
        self._has_turn = self._has_progress = self._loses_reply = self.is_crashing = False
        raise ConnectionLostError(message)

    def _send(
        self,
        backend: Backend,
        statement: Statement,
        message: str = "",
        *,
        is_step: bool,
        is_hidden: bool = False,
    ) -> Steps[StatementResult]:
        profile = self._get_profile(backend, statement)
        event = self.log.create_event(statement, message)
        was_in_transaction = backend.transport.in_transaction
        if is_step:
            self.log.start_step(statement)
            result = yield from self._send_step(backend, statement, profile, event)
        else:
            result = yield Query(backend, statement.sql, statement.request)
        may_time_out = statement.executes and Feature.SETS_SESSION_TIMEOUT in profile.features
        if may_time_out and not backend.transport.in_failed_transaction:
            for reset in self._context.timeout_resets:
                yield Query(backend, reset)
        event = attach_result(event, result)
        if self.injected_error:
            event, self.injected_error = convert_cancel(event, self.injected_error), None
            result = event.result or result
        if result.sqlstate:
            self.error_codes.add(result.sqlstate)
        if result.sqlstate or (is_step and statement.executes):
            self.log.record_event(event, (profile.kind, result.sqlstate or result.tag))
            self._has_turn = False
        elif statement.executes and not is_hidden:
            self.log.defer_event(backend, event, profile.kind)
        if statement.executes or result.sqlstate:
            transaction = backend.transaction
            is_commit = track_result(
                backend, statement.sql, profile, result, self._context.activity
            )
            self.write_commit_count += is_commit and transaction.has_writes
            self.has_session_settings |= (
                profile.kind is StatementKind.SETTING and is_session_setting(statement.sql)
            )
            if profile.kind is StatementKind.BEGIN and not result.sqlstate:
                yield from track_begin(
                    backend, statement.sql, was_in_transaction=was_in_transaction
                )
            elif self._workload.is_application and not backend.transport.in_transaction:
                backend.deferred_events.clear()
        return result

    def _send_step(
        self, backend: Backend, statement: Statement, profile: StatementProfile, event: Event
    ) -> Steps[StatementResult]:
        context, sql = self._context, statement.sql
        if profile.kind is StatementKind.BEGIN:
            context.activity.sources.add(CLOCK)
            return cast(StatementResult, (yield Query(backend, sql, statement.request)))
        if step_boundaries.is_observed_chain(self._workload, statement):
            context.activity.sources.add(CLOCK)
        running = self.running = yield from start_statement(
            self._workload, backend, profile, event, executes=statement.executes
        )
        running.indirect_profiles = self._workload.find_prepared_profiles(sql, profile)
        context.activity.takes_snapshot |= running.takes_snapshot
        origin = backend.origin
        shifts_clock = context.shifts_clock or bool(origin.arrival_time)
        if statement.executes and (running.needs_pauses or shifts_clock):
            sql = instrument_statement(sql, shifts_clock=shifts_clock)
        may_read_text = Feature.HAS_UNKNOWN_SQL in running.profile.features and sql != origin.sql
        if origin.arrival_time or may_read_text:
            sql, context.activity.has_pauses = origin.attach_to(sql), True
        result: StatementResult = yield Query(backend, sql, statement.request, may_block=True)
        running.finish(result)
        if running.has_timed_out_at_pause(result) and not (self.injected_error or self.is_crashing):
            raise SearchAbortedError(
                StopReason.STEP_TIMEOUT,
                f"The statement_timeout of {abbreviate_sql(statement.sql)} expired after the "
                "search had preempted it. Give it a longer one.",
            )
        self.skipped_pauses |= running.skipped_pauses
        running.report_segments(context.activity)
        context.activity.is_opaque |= running.transaction.has_unreported_writes
        self.running = None
        if self.is_crashing:
            yield from self._crash("The connection is lost inside the procedure.")
        return result if sql == statement.sql else result._replace(position=None)


def abbreviate_sql(sql: str) -> str:
    return " ".join(sql.split()[:8])
