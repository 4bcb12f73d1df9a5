"""Drives one program: does the I/O that its step protocol asks for, and handles its notices."""

from contextlib import suppress
from dataclasses import replace

from writeskew.explore.dependence.profile import Feature
from writeskew.explore.instrumentation.effects import record_effect
from writeskew.explore.instrumentation.notices import (
    ROW_SQLSTATE,
    CommandNotice,
    EffectNotice,
    PauseKind,
    PauseNotice,
    parse_notice,
)
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.execution_context import ExecutionContext
from writeskew.explore.runtime.program import Backend, Outcome, Program, Query, SchedulingPoint
from writeskew.explore.runtime.replay_pipeline import ReplayPipeline
from writeskew.explore.runtime.running_statement import MAX_PAUSES, SkippedPauses
from writeskew.explore.runtime.step_protocol import StepProtocol
from writeskew.explore.search.transition_system import CRASH, SearchAbortedError
from writeskew.postgres.connection import ConnectionClosedError
from writeskew.sql.rewrite import split_command
from writeskew.trace.events import Effect, EventKind
from writeskew.trace.exploration_result import StopReason
from writeskew.trace.statement_result import StatementResult


class Session:
    """In one execution. It is at a scheduling point, has a statement in flight, or has ended."""

    def __init__(
        self,
        index: int,
        program: Program,
        context: ExecutionContext,
        environment: Environment,
    ) -> None:
        self.program = program
        self.protocol = StepProtocol(index, context)
        self.point: SchedulingPoint | None = None
        self.outcome: Outcome | None = None
        self.has_started = self.is_paused = False
        """Its statement in flight waits at the gate."""
        self.backend: Backend | None = None
        """The one with a statement in flight."""
        self.pipeline = ReplayPipeline()
        self._context = context
        self._gate = environment.gate
        self._connection = environment.connection
        self._instrumentation = environment.instrumentation
        self._steps = program.run(self.protocol)

    @property
    def pid(self) -> int:
        assert self.backend
        return self.backend.transport.pid

    @property
    def is_polling(self) -> bool:
        """It repeats an iteration of a routine's loop that has changed nothing."""
        return bool(self.protocol.running and self.protocol.running.polling.is_polling)

    @property
    def is_suspended(self) -> bool:
        """It has just completed such an iteration."""
        running = self.protocol.running
        return bool(self.is_paused and running and running.polling.is_suspended)

    def fileno(self) -> int:
        assert self.backend
        return self.backend.transport.fileno()

    def start(self) -> None:
        """Run to the first scheduling point."""
        self._advance(None)

    def start_step(self, fault: str) -> None:
        self.point = None
        if self.is_paused:
            self.is_paused, self._context.activity.has_pauses = False, True
            if fault == CRASH:
                self.protocol.is_crashing = True
                self._connection.run(f"SELECT pg_cancel_backend({self.pid})")
            else:
                self._gate.resume(self.pid)
        else:
            self._advance(fault)

    def receive(self) -> bool | None:
        """Handle what has arrived. Return None while the step is still running."""
        assert self.backend
        transport = self.backend.transport
        try:
            result = transport.receive()
        except ConnectionClosedError as error:
            raise self._create_abort(error) from None
        for sqlstate, message in transport.take_notices():
            self._handle_notice(sqlstate, message, has_ended=result is not None)
        if result is not None:
            self.backend = None
            self._advance(result)
        return True if self.backend is None or self.is_paused else None

    def close(self) -> None:
        with suppress(ConnectionClosedError):
            self.pipeline.drain()
        self._steps.close()

    def _create_abort(self, error: ConnectionClosedError) -> SearchAbortedError:
        return SearchAbortedError(StopReason.CONNECTION_LOST, f"In {self.program.name}: {error}")

    def _advance(self, value: object) -> None:
        """Resume the program with `value`, until it yields or sends a statement that may block."""
        try:
            request = self._steps.send(value)
            while isinstance(request, Query) and (result := self._send(request)):
                request = self._steps.send(result)
        except StopIteration as stop:
            self.outcome = stop.value
            return
        except ConnectionClosedError as error:
            raise self._create_abort(error) from None
        if isinstance(request, SchedulingPoint):
            self.point = request

    def _send(self, query: Query) -> StatementResult | None:
        """Return the result of `query`, or None if it may block and is now in flight."""
        transport, running = query.backend.transport, self.protocol.running
        activity = self._context.activity
        activity.queries.append(query.sql)
        if query.may_block and running and running.needs_pauses:
            activity.has_pauses = True
            self._gate.enable(transport.pid)
        elif query.may_block or query.request is not None:  # A client's function may have a pause.
            self._gate.disable(transport.pid)
        if result := self.pipeline.execute(transport, query.sql):
            for sqlstate, message in transport.take_notices() if running else ():
                self._handle_notice(sqlstate, message, has_ended=True)
            return result
        transport.send(query.sql, query.request)
        if query.may_block:
            self.backend = query.backend
            return None
        return transport.wait_for_result()

    def _handle_notice(self, sqlstate: str, message: str, *, has_ended: bool) -> None:
        running = self.protocol.running
        assert running
        if sqlstate == ROW_SQLSTATE:  # Decoded only if the search needs this step's access set.
            running.segment.row_messages.append(message)
            running.has_row_notices = True
            return
        notice = parse_notice(sqlstate, message)
        if isinstance(notice, EffectNotice):
            is_new = record_effect(self._connection, *notice, self.program.name)
            text = (
                f"The effect {notice.name} happens."
                if is_new
                else f"The repeat of {notice.name} is dropped."
            )
            self.protocol.log.record_event(
                replace(running.event, kind=EventKind.EFFECT, message=text, effect=Effect(*notice))
            )
            self._context.activity.has_effect = True
        elif isinstance(notice, CommandNotice) and not has_ended:
            statements = split_command(notice.text, is_cursor=notice.is_cursor)
            running.handle_command([*map(self._context.workload.get_profile, statements)])
            self._instrumentation.replace_command(notice, shifts_clock=self._context.shifts_clock)
            self._gate.resume(self.pid)
        elif isinstance(notice, PauseNotice) and not has_ended:
            self.is_paused = running.handle_pause(notice)
            if running.pause_count >= MAX_PAUSES:
                self.protocol.skipped_pauses.add(SkippedPauses.TOO_MANY)
                self._context.activity.is_opaque = True
                running.transaction.features |= Feature.OPAQUE
                self.is_paused, running.segment.is_interrupted = False, True
                running.segment.pauses.clear()
                self._gate.disable(self.pid)
            elif self.is_paused:
                # Elsewhere, a crash inside a statement is equivalent to one before its commit.
                commits = Feature.ENDS_TRANSACTION in running.profile.features
                can_crash = commits and notice.kind is PauseKind.ROUTINE_STATEMENT
                self.point = SchedulingPoint(can_crash, is_inside_statement=True)
            else:
                self._gate.resume(self.pid)
