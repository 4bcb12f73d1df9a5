"""Serves the queries of a rule that is a function: read-only, and outside the step protocol."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from writeskew.explore.application.background import get_next_template
from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.observations import RestartSearchError, StrayRequestError
from writeskew.explore.application.orm_state import find_orm_session, has_loaded_objects
from writeskew.explore.application.transport import create_statement, is_data_request
from writeskew.explore.proxy.connection import ProxyConnection
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.rules import READ_ONLY_SQL_TRANSACTION
from writeskew.explore.runtime.step_protocol import UNLOCK_ALL
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.postgres import QueryTimeoutError
from writeskew.sql.rewrite import instrument_statement
from writeskew.trace.exploration_result import StopReason

_READ_ONLY = "SET TRANSACTION READ ONLY"
_OUTSIDE_SERIALIZABLE = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
_POLL_SECONDS = 0.1


@dataclass
class RuleRun:
    query_count: int = 0
    was_blocked: bool = False
    uses_identity_map: bool = False
    refused_write: str = ""
    connections: set[ProxyConnection] = field(default_factory=set)
    prepared_transactions: set[ProxyConnection] = field(default_factory=set)
    """The connections whose open transactions have been made read-only."""
    snapshots: set[ProxyConnection] = field(default_factory=set)
    """The connections whose open transactions may have a snapshot, which fixes the level."""


class RuleRunner:
    """Uses the worker with that `index`, which no session has."""

    def __init__(self, registry: ConnectionRegistry, environment: Environment, index: int) -> None:
        self._registry = registry
        self._environment = environment
        self._index = index
        self._worker = registry.workers[index]

    def run(self, function: Callable[[], object]) -> RuleRun:
        registry, run = self._registry, RuleRun()
        registry.check_for_stray_requests()
        registry.is_running_rule, registry.effects.blocks_callers = True, False
        self._worker.start_call(function, registry.loop)
        try:
            while connection := self._wait_for_request():
                self._serve_request(connection, run)
        finally:
            registry.is_running_rule = False
            for connection in run.connections:
                self._release_connection(connection)
        if run.refused_write and not self._worker.exception:
            raise StrayRequestError(run.refused_write)
        return run

    def _wait_for_request(self) -> ProxyConnection | None:
        registry, start_time = self._registry, time.monotonic()
        while True:
            has_returned = not self._worker.is_busy
            if connection := next(registry.iter_requesting_connections(self._index), None):
                return connection
            if has_returned:
                return None
            waited_seconds = time.monotonic() - start_time
            stack = self._worker.get_stack() if waited_seconds > _POLL_SECONDS else None
            if stack and registry.python_locks.detect_contended_lock(stack):
                raise RestartSearchError
            if waited_seconds > registry.timing.settle_seconds:
                registry.background.release_to_session(start_time)
            if waited_seconds > registry.step_seconds:
                raise self._create_timeout_error()
            registry.proxy.poll(_POLL_SECONDS)

    def _serve_request(self, connection: ProxyConnection, run: RuleRun) -> None:
        registry, request = self._registry, connection.peek_request()
        assert request
        run.connections.add(connection)
        registry.reservations[connection] = self._index  # A session may have used it last.
        self._environment.gate.disable(connection.pid)
        if not connection.is_in_transaction:
            run.prepared_transactions.discard(connection)
            run.snapshots.discard(connection)
        if not is_data_request(connection):
            if request.statement.sql[:6].lower() in ("select", "savepo"):
                run.snapshots.add(connection)
            registry.save_settings(connection, self._environment.workload)
            connection.forward_request()
            return
        self._check_for_poller(connection)
        if not run.query_count and (session := find_orm_session(self._worker.get_stack())):
            run.uses_identity_map = has_loaded_objects(session)
        run.query_count += 1
        registry.settings.record_step(connection, self._index)
        # A connection that a session shares with the rule stays in that session's transaction.
        if connection not in run.prepared_transactions and not registry.has_stepped(connection):
            connection.begin_implicit_transaction()
            connection.execute(_READ_ONLY)
            if connection not in run.snapshots:
                connection.execute(_OUTSIDE_SERIALIZABLE)
            run.prepared_transactions.add(connection)
        self._execute_query(connection, run)

    def _check_for_poller(self, connection: ProxyConnection) -> None:
        """Raise StrayRequestError for a poller's write, as a read-only error may end its server."""
        request, template = connection.peek_request(), get_next_template(connection)
        if request and template in self._registry.background.templates:
            statement = create_statement(connection, request)
            profile = self._environment.workload.get_profile(
                statement.sql, statement.parameters, is_rule=True
            )
            if any(part.operations for part in profile.iter_parts()):
                raise StrayRequestError(template)

    def _execute_query(self, connection: ProxyConnection, run: RuleRun) -> None:
        registry, monitor = self._registry, self._environment.monitor
        request, transport = connection.peek_request(), registry.get_transport(connection)
        assert request
        statement = create_statement(connection, request)
        self._environment.workload.get_profile(statement.sql, statement.parameters, is_rule=True)
        session_pids = {each.pid for each in registry.owners}
        transport.send(instrument_statement(statement.sql, shifts_clock=True), statement.request)
        try:
            _, blockers = monitor.wait_until_quiescent(
                [transport], session_pids.__contains__, registry.step_seconds
            )
        except QueryTimeoutError:
            raise self._create_timeout_error() from None
        if blockers:
            run.was_blocked = True
            monitor.cancel([transport.pid])
        if transport.wait_for_result().sqlstate == READ_ONLY_SQL_TRANSACTION:
            run.refused_write = get_next_template(connection)
        connection.respond(statement.request.responses)

    def _release_connection(self, connection: ProxyConnection) -> None:
        registry = self._registry
        registry.reservations.pop(connection, None)
        if (
            connection.round_trip
            or connection.server.is_disconnected
            or registry.has_stepped(connection)
        ):
            return
        connection.release_transaction()
        if connection.is_in_transaction:  # The chained transaction has inherited READ ONLY.
            connection.execute("ROLLBACK")
            connection.execute("BEGIN")
        if registry.python_locks.is_released(connection.pid):
            connection.execute(UNLOCK_ALL)
            registry.python_locks.recycle_connection(connection.pid)

    def _create_timeout_error(self) -> SearchAbortedError:
        return SearchAbortedError(
            StopReason.STEP_TIMEOUT,
            f"A rule did not return within step_seconds={self._registry.step_seconds:g}. If it "
            "uses a pool, that needs a connection for each callable and one for the rule.",
        )
