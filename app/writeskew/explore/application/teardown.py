"""Ends an execution: no callable is left running, and no connection holds anything."""

import time
from collections.abc import Callable

from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.python_locks import ADVISORY_KEY
from writeskew.explore.application.transport import is_data_request
from writeskew.explore.dependence.activity import Transaction
from writeskew.explore.proxy.connection import ProxyConnection
from writeskew.explore.proxy.protocol import FrontendMessageType, build_error
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.step_protocol import UNLOCK_ALL
from writeskew.trace.sqlstates import QUERY_CANCELED

ABANDONED_MESSAGE = "writeskew has abandoned this order"
_ABANDONED = build_error(QUERY_CANCELED, ABANDONED_MESSAGE)
_DRAIN_SECONDS = 2
_UNWIND_SECONDS = 0.5
_POLL_SECONDS = 0.001
_REFIRING_WAIT_SECONDS = 0.005


class Teardown:
    def __init__(self, registry: ConnectionRegistry, environment: Environment) -> None:
        self.lets_callables_finish = False
        """Serve unfinished callables, as the error that would stop them could also hit a poller."""
        self._registry = registry
        self._environment = environment
        self._fired_sites: set[str] = set()

    def end_execution(self) -> None:
        registry = self._registry
        self._reset_connections()
        registry.effects.clear()
        is_cut_short = self._has_busy_worker() or bool(registry.activity.find_unfinished_work())
        if is_cut_short:
            registry.python_locks.is_enabled = False
            self._stop_callables()
            registry.python_locks.is_enabled = True
            registry.backends.clear()
        registry.python_locks.recycle_connections()
        registry.effects.clear()
        registry.server_timers.variables.stop_recording()
        registry.background.end_execution()

    def fire_server_timers(self) -> None:
        """Let no timer of this execution fire in the next. The database is restored afterwards."""
        self._registry.server_timers.fire_remaining_timers(self._serve_fired_timer)

    def fire_deferred_timers(self) -> None:
        """Fire the timers that the executions have left pending, as one may send a statement."""
        timers = self._registry.server_timers
        if timers.has_deferred_timers():
            timers.fire_remaining_timers(self._serve_fired_timer, includes_deferred=True)
            self._environment.restorer.restore()

    def _serve_fired_timer(self, site: str) -> bool:
        """Serve what a timer that was set at `site` sends, and return whether it has sent any."""
        registry, timing, has_statement = self._registry, self._registry.timing, False
        wait_seconds = (
            _REFIRING_WAIT_SECONDS if site in self._fired_sites else timing.gather_seconds
        )
        deadline = time.monotonic() + wait_seconds
        self._fired_sites.add(site)
        timing.extend_watch(timing.settle_seconds)

        def forward_request(connection: ProxyConnection) -> None:
            nonlocal deadline, has_statement
            has_statement |= is_data_request(connection)
            deadline = time.monotonic() + timing.gather_seconds
            self._forward_request(connection)

        def is_active() -> bool:
            return time.monotonic() < deadline or registry.is_about_to_send()

        self._serve_while(is_active, forward_request, _DRAIN_SECONDS)
        return has_statement

    def _stop_callables(self) -> None:
        registry = self._registry

        def has_work() -> bool:
            return self._has_busy_worker() or bool(registry.activity.find_unfinished_work())

        if self.lets_callables_finish:
            self._serve_while(has_work, self._forward_request, _DRAIN_SECONDS)
        self._serve_while(self._has_busy_worker, self._refuse_request, _UNWIND_SECONDS)
        for worker in registry.workers:
            if worker.is_busy:
                worker.interrupt()
        self._serve_while(self._has_busy_worker, self._refuse_request, _UNWIND_SECONDS)
        # Nothing that they have left behind may reach the database after the search.
        self._serve_while(
            lambda: bool(registry.activity.find_unfinished_work()),
            self._refuse_request,
            registry.step_seconds,
        )
        if registry.timing.has_external_clients and not self.lets_callables_finish:
            self._serve_while(lambda: True, self._refuse_request, registry.timing.settle_seconds)

    def _serve_while(
        self,
        condition: Callable[[], bool],
        serve: Callable[[ProxyConnection], None],
        timeout_seconds: float,
    ) -> None:
        registry, deadline = self._registry, time.monotonic() + timeout_seconds

        def is_in_flight() -> bool:
            has_round_trip = any(connection.round_trip for connection in registry.proxy.connections)
            return has_round_trip or registry.has_unknown_poller()

        while (condition() or is_in_flight()) and time.monotonic() < deadline:
            for connection in [*registry.proxy.connections]:
                connection.poll_forwarding()
                if connection.client.is_disconnected and not connection.peek_request():
                    registry.drop_connection(connection)
            for connection in registry.iter_requesting_connections(-1):
                registry.owners[connection] = -1
                registry.get_backend(connection).may_hold_session_locks = True
                registry.save_settings(connection, self._environment.workload)
                serve(connection)
            registry.proxy.poll(_POLL_SECONDS)
        self._reset_connections()

    def _forward_request(self, connection: ProxyConnection) -> None:
        request = connection.peek_request()
        if request and str(ADVISORY_KEY) in request.statement.sql:
            connection.respond([_ABANDONED])
        else:
            connection.start_forwarding()

    def _refuse_request(self, connection: ProxyConnection) -> None:
        """Respond with an error, which unwinds a callable and leaves its connection usable."""
        request = connection.peek_request()
        assert request
        is_function_call = request.last_type == FrontendMessageType.FUNCTION_CALL
        is_refused = is_function_call or is_data_request(connection)
        if is_refused and not self._registry.has_unknown_poller():  # An error may end its thread.
            connection.respond([_ABANDONED])
        else:
            connection.start_forwarding()

    def _has_busy_worker(self) -> bool:
        return any(worker.is_busy for worker in self._registry.workers)

    def _reset_connections(self) -> None:
        registry = self._registry
        if busy := [each for each in registry.proxy.connections if each.round_trip]:
            self._environment.monitor.cancel(connection.pid for connection in busy)
        for connection in busy:
            connection.wait_for_round_trip()
            connection.respond([_ABANDONED])
        for connection in [*registry.proxy.connections]:
            is_used = connection in registry.owners or registry.settings.is_changed(connection)
            if is_used and not connection.server.is_disconnected:
                self._reset_connection(connection)
            if connection.is_disconnected and not connection.peek_request():
                registry.drop_connection(connection)
        for connection in registry.effect_connections.values():
            self._reset_connection(connection)
        registry.owners.clear()
        registry.reservations.clear()

    def _reset_connection(self, connection: ProxyConnection) -> None:
        backend = self._registry.get_backend(connection)
        connection.is_in_implicit_transaction |= backend.transaction.is_implicit
        connection.release_transaction()
        self._registry.listeners.restore_channels(connection)
        if self._registry.settings.restore_settings(connection):
            backend.settings.clear()
        if backend.may_hold_session_locks:
            connection.execute(UNLOCK_ALL)
        connection.execute("DISCARD SEQUENCES")
        if connection.is_in_transaction:
            connection.release_transaction()  # The unlock has taken a snapshot.
        backend.transaction, backend.may_hold_session_locks = Transaction(), False
        backend.deferred_events.clear()
