"""One callable in one execution: passes its requests to the step protocol, and responds to them.

The callable's code runs only while this module waits for its next request.
"""

import time
from collections.abc import Hashable, Iterator
from threading import Event
from types import FrameType
from typing import NamedTuple

from writeskew.explore.application.call_stack import find_call_site, is_in_database_client
from writeskew.explore.application.callables import Function
from writeskew.explore.application.clock import ClientClock, CodeSegment
from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.connection_release import release_connections
from writeskew.explore.application.determinism import (
    DeterminismChecker,
    HistoryDigest,
    get_template,
    mask_volatile_values,
)
from writeskew.explore.application.notifications import NotificationSteps, is_notification_statement
from writeskew.explore.application.observations import RestartSearchError
from writeskew.explore.application.python_locks import mask_lock_number
from writeskew.explore.application.request_queue import RequestQueue
from writeskew.explore.application.transport import create_statement, is_data_request
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.proxy.connection import ProxyConnection
from writeskew.explore.proxy.protocol import FrontendMessageType, Message
from writeskew.explore.runtime.program import ConnectionLostError, Statement, Steps
from writeskew.explore.runtime.step_protocol import UNLOCK_ALL, StepProtocol
from writeskew.postgres.restore import RestoreError
from writeskew.sql.rewrite import instrument_statement
from writeskew.sql.statement_kind import StatementKind
from writeskew.trace.source_location import SourceLocation

_DATA_KINDS = (StatementKind.QUERY, StatementKind.UTILITY)
_TRANSACTION_ENDS = (
    StatementKind.COMMIT,
    StatementKind.ROLLBACK,
    StatementKind.ROLLBACK_TO_SAVEPOINT,
)


class SearchContext(NamedTuple):
    """What the sessions of one search share."""

    registry: ConnectionRegistry
    workload: Workload
    checker: DeterminismChecker
    clock: ClientClock


class CallableSession:
    """`identity` holds a key that is equal for copies of one callable, and its variant."""

    def __init__(
        self,
        name: str,
        identity: tuple[Hashable, int],
        protocol: StepProtocol,
        context: SearchContext,
    ) -> None:
        self.history = HistoryDigest.start(identity)
        self.statement_count = 0
        """Of the current call, since its latest crash if it had one."""
        self.has_crashed = self.must_redeliver = self.has_used_memory = False
        self._name = name
        self._function_key, _ = identity
        self._index = protocol.index
        self._protocol = protocol
        self._registry, self._workload, self._checker, self._clock = context
        self._worker = self._registry.workers[self._index]
        self._queue = RequestQueue(
            name, self._index, self._registry, lambda: self.history, self._is_step
        )
        self._notifications = NotificationSteps(
            self._registry.listeners, protocol, len(self._registry.observations.variant)
        )
        self._statements: dict[ProxyConnection, Statement] = {}
        """The description of each connection's next request."""
        self._skipped_lookups: dict[ProxyConnection, set[str]] = {}
        """Those that may have taken the snapshot of each connection's open transaction."""
        self._effects: list[Statement] = []
        self._awaited_effects: list[Event] = []
        """Each blocks a call of `record_effect` until its step has been taken."""
        self.segments: list[CodeSegment] = []
        self._clock_path = b""
        self._memory_position: Hashable = None
        """The progress at which the latest step for shared variables was taken."""
        self._recorded_history: HistoryDigest | None = None
        """The one after which the use of variables was last recorded."""
        self._has_seen_stall = False
        self._crashing_connections: set[ProxyConnection] = set()

    def run_call(self, function: Function) -> Steps[None]:
        """Call `function`, and serve it until it has returned and its leftover work has ended."""
        self.statement_count, self.has_crashed, self.must_redeliver = 0, False, False
        yield from self._prepare_to_resume()
        self._worker.start_call(function, self._registry.loop)
        while True:
            connection = self._wait_for_request()
            has_returned = connection is None and not self._awaited_effects
            try:
                yield from self._record_effects(has_returned=has_returned)
                if self._awaited_effects and connection is None:
                    self._memory_position = None
                    yield from self._prepare_to_resume()
                    self._resume_effect_callers()
                    continue
                yield from release_connections(
                    self._registry, self._protocol, self._name, connection
                )
                if connection is None:
                    return
                yield from self._serve_request(connection)
            except ConnectionLostError:
                yield from self._disconnect_client()
                if has_returned:
                    return

    def record_fault(self, fault: str) -> None:
        self.history = self.history.extend(fault, fault)

    def prepare_crash(self) -> None:
        """Choose the connections to close, before the step protocol releases what they hold."""
        self._crashing_connections = self._registry.find_connections_in_use(self._index)

    def _wait_for_request(self) -> ProxyConnection | None:
        registry, memory = self._registry, self._registry.memory
        connection = None if self._awaited_effects else self._queue.wait_for_request()
        path, is_external = self.segments[-1].path, registry.timing.has_external_clients
        memory.end_segment(path, self._iter_stack(), self._protocol, is_external=is_external)
        if connection is None:
            memory.mark_inspected(self.history)
        # The Sync of a statement is served after its step, and other sessions have run by then.
        request = connection.peek_request() if connection else None
        if not (request and self.segments[-1].end_time) or request.statement.sql:
            self.segments[-1] = self.segments[-1]._replace(end_time=time.time())
        self._awaited_effects += registry.effects.take_waiters() if connection is None else ()
        self._effects += registry.effects.take_statements()
        return connection

    def _resume_effect_callers(self) -> None:
        while self._awaited_effects:
            self._awaited_effects.pop().set()

    def _prepare_to_resume(self) -> Steps[None]:
        """Do what must precede the callable's code, which a response or a call is about to run."""
        connections = self._registry.get_connections(self._index)
        if payloads := (yield from self._notifications.receive_notifications(connections)):
            self.history = self.history.extend(payloads, mask_volatile_values(repr(payloads)))
        path = self.history.path
        uses_memory = self._needs_memory_step()
        if path in self._clock.ordered_paths and path != self._clock_path:
            self._clock_path = path
            yield from self._protocol.read_client_clock()
        elif uses_memory:
            yield from self._protocol.take_client_step()
        if self._clock.is_shifted and not self._has_seen_stall:
            self._has_seen_stall = True
            self.record_fault("stall")
        self._registry.activity.switch_session(self._index)
        self._registry.server_timers.switch_session(self._index)
        self._registry.uncaught_exceptions.running_index = self._index
        self._start_recording()
        self.segments.append(CodeSegment(path, time.time(), 0))

    def _needs_memory_step(self) -> bool:
        is_ordered = self.history.path in self._registry.memory.ordered_paths
        return is_ordered and self._get_position() != self._memory_position

    def _get_position(self) -> Hashable:
        """Return a value that changes with each step, and not with a driver's own requests."""
        return self.history.exact, self._protocol.write_commit_count

    def _start_recording(self) -> None:
        memory, previous = self._registry.memory, self._recorded_history
        if self._needs_memory_step():
            if values := memory.describe_values():
                self.history = self.history.extend(values, mask_volatile_values(values))
            self._memory_position, self.has_used_memory = self._get_position(), True
        self._registry.effects.blocks_callers = memory.is_read_by_callables
        if previous and previous != self.history:
            memory.mark_inspected(previous)
        self._recorded_history = self.history
        if memory.needs_recording(self.history):
            pause = self._registry.effects.pause_caller
            memory.start_segment(self.history.path, self._iter_stack(), pause)

    def _iter_stack(self) -> Iterator[FrameType]:
        """Yield the frames that wait for a response, in the callable's thread or in another."""
        stack = self._worker.get_stack()
        if not is_in_database_client(stack):
            stack = self._registry.activity.find_querying_stack() or stack
        yield from stack

    def _get_statement(self, connection: ProxyConnection) -> Statement:
        request, statement = connection.peek_request(), self._statements.get(connection)
        assert request
        if not statement or statement.request.request is not request:
            statement = self._statements[connection] = create_statement(connection, request)
        return statement

    def _is_step(self, connection: ProxyConnection) -> bool:
        request, backend = connection.peek_request(), self._registry.get_backend(connection)
        assert request
        if request.last_type == FrontendMessageType.SYNC:
            return backend.transaction.is_implicit and backend.transaction.has_steps
        return (
            bool(request.statement.sql)
            and self._protocol.is_step(backend, self._get_statement(connection))
            and not self._is_driver_lookup(connection)
        )

    def _is_driver_lookup(self, connection: ProxyConnection) -> bool:
        """Return whether the next request could only matter by taking its transaction's snapshot.

        A driver sends such queries in some executions only, in transactions of their own.
        """
        statement = self._get_statement(connection)
        profile = self._workload.get_profile(statement.sql, statement.parameters)
        return (
            profile.kind is StatementKind.QUERY
            and connection.is_in_transaction
            and statement.sql not in self._registry.observations.snapshot_lookups
            and not (profile.has_accesses or profile.features or is_data_request(connection))
        )

    def _serve_request(self, connection: ProxyConnection) -> Steps[None]:
        request, backend = (
            connection.peek_request(),
            self._registry.claim_connection(connection, self._index),
        )
        assert request
        responses: list[Message] = []
        transaction = backend.transaction
        if request.last_type == FrontendMessageType.FUNCTION_CALL:
            raise RestoreError("A large object is used, and changes to those are not logged.")
        if request.last_type == FrontendMessageType.SYNC:
            result = yield from self._protocol.end_implicit_transaction(backend)
            responses = self._registry.get_transport(connection).get_responses(result, None)
            if result.sqlstate:
                self.history = self._checker.add_result(self.history, result)
        elif request.last_type != FrontendMessageType.FLUSH:
            if backend.transaction.is_implicit and request.fails_in_implicit_transaction:
                yield from self._protocol.roll_back(backend)
            responses = yield from self._execute_statement(connection)
        if transaction.has_steps and transaction is not backend.transaction:
            self._notifications.record_commit()
        if connection.will_flush(responses):
            yield from self._prepare_to_resume()
        connection.respond(responses)
        del self._registry.reservations[connection]

    def _execute_statement(self, connection: ProxyConnection) -> Steps[list[Message]]:
        backend, statement = self._registry.get_backend(connection), self._get_statement(connection)
        round_trip, is_checked = statement.request, False
        if not connection.is_in_transaction:
            self._skipped_lookups.pop(connection, None)
        is_step = self._protocol.is_step(backend, statement)
        profile = self._workload.get_profile(statement.sql, statement.parameters)
        if statement.executes:
            yield from self._notifications.order_statement(
                connection, profile.kind, is_step=is_step
            )
        if is_step:
            if self._is_driver_lookup(connection):
                self._skipped_lookups.setdefault(connection, set()).add(statement.sql)
                return connection.complete_round_trip(round_trip).responses
            if lookups := self._skipped_lookups.pop(connection, None):
                self._registry.observations.snapshot_lookups |= lookups
                raise RestartSearchError
            location, sent_from = find_call_site(self._iter_stack())
            statement = statement._replace(
                location=location or SourceLocation(""), sent_from=sent_from
            )
            is_checked = statement.executes and self._check_statement(statement)
            if not statement.executes:  # Its portal may be executed later, as a cursor's is.
                round_trip.rewrite_sql(instrument_statement(statement.sql, shifts_clock=True))
        if is_checked:
            self._registry.settings.record_step(connection, self._index)
        if self._registry.settings.save_settings(connection, statement, profile, self._index):
            raise RestartSearchError
        result = yield from self._protocol.execute(backend, statement)
        if is_checked or result.sqlstate:
            self.history = self._checker.add_result(self.history, result, round_trip.raw_rows)
        self.statement_count += is_checked or is_notification_statement(statement.sql)
        return self._registry.get_transport(connection).get_responses(result, round_trip)

    def _check_statement(self, statement: Statement) -> bool:
        """Add `statement` to the history, unless a driver may send it in some executions only."""
        profile = self._workload.get_profile(statement.sql, statement.parameters)
        if profile.kind in _TRANSACTION_ENDS:  # A driver numbers its savepoints as it likes.
            text = " ".join(statement.sql.split()[:2])
        elif profile.kind in _DATA_KINDS and profile.has_accesses and statement.sql != UNLOCK_ALL:
            text = mask_lock_number(statement.display_sql)
        else:
            return False
        if self._clock.update_timer_stall(profile, self._registry.server_timers.get_clock_offset()):
            raise RestartSearchError
        template = get_template(text)
        self._registry.observations.classify_template(template, profile)
        if template not in self._registry.observations.read_templates:
            self._registry.memory.record_write(mask_volatile_values(text))
        self._registry.cached_queries.record_statement(self._function_key, template, profile)
        self.history = self._checker.add_statement(self._name, self.history, text)
        self._clock.record_statement(statement, self.history.path, self.segments)
        return True

    def _record_effects(self, *, has_returned: bool) -> Steps[None]:
        """Take a step for each effect. A crash before the callable's return loses none of them."""
        while self._effects:
            backend = self._registry.get_effect_backend(self._index)
            try:
                result = yield from self._protocol.execute(backend, self._effects[0])
                statement = self._effects.pop(0)
                self.history = self._checker.add_statement(self._name, self.history, statement.sql)
                self.history = self._checker.add_result(self.history, result)
                self.statement_count += 1
                yield from self._protocol.end_implicit_transaction(backend)
            except ConnectionLostError:
                # No statement follows that could fail, so the crash is that of the whole process.
                self.must_redeliver = has_returned
                self._effects = [] if has_returned else self._effects
                raise

    def _disconnect_client(self) -> Steps[None]:
        """Close the crashed connections, which runs the callable's handlers."""
        connections = self._crashing_connections
        self.has_crashed, self.statement_count = True, 0
        self.record_fault("crash")
        self._notifications.record_commit()  # Only its reply may have been lost.
        if self._worker.is_busy and not self._awaited_effects:
            yield from self._prepare_to_resume()
        self._queue.clear()
        for connection in connections:
            self._registry.drop_connection(connection)
