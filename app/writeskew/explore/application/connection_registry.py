"""What the sessions of an exploration share: the proxy's connections, and who uses each."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

from writeskew.explore.application.activity import ActivityMonitor
from writeskew.explore.application.background import BackgroundClients, get_next_template
from writeskew.explore.application.cached_queries import CachedQueries
from writeskew.explore.application.connection_settings import ConnectionSettings
from writeskew.explore.application.effect_queue import EffectQueue
from writeskew.explore.application.notifications import Listeners
from writeskew.explore.application.observations import Observations, StrayRequestError
from writeskew.explore.application.python_locks import PythonLockMirror
from writeskew.explore.application.server_timers import ServerTimers
from writeskew.explore.application.shared_memory import SharedMemory
from writeskew.explore.application.timing import Timing
from writeskew.explore.application.transport import (
    ProxyTransport,
    create_statement,
    is_data_request,
)
from writeskew.explore.application.uncaught_exceptions import UncaughtExceptions
from writeskew.explore.application.workers import Worker
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.proxy.connection import ProxyConnection
from writeskew.explore.proxy.server import Proxy
from writeskew.explore.runtime.program import Backend
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.postgres.restore import RestoreError
from writeskew.trace.exploration_result import StopReason

_HELD_LOCKS_QUERY = "SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'"


@dataclass
class ConnectionRegistry:
    """Sessions are identified by their indexes, which are also those of their `workers`."""

    proxy: Proxy
    workers: Sequence[Worker]
    loop: asyncio.AbstractEventLoop
    timing: Timing
    background: BackgroundClients
    server_timers: ServerTimers
    cached_queries: CachedQueries
    activity: ActivityMonitor
    uncaught_exceptions: UncaughtExceptions
    python_locks: PythonLockMirror
    memory: SharedMemory
    listeners: Listeners
    effects: EffectQueue
    observations: Observations
    settings: ConnectionSettings
    step_seconds: float
    owners: dict[ProxyConnection, int] = field(default_factory=dict)
    """The session that has used each connection last in this execution."""
    reservations: dict[ProxyConnection, int] = field(default_factory=dict)
    """The connections whose next requests are known to be those of a session."""
    backends: dict[ProxyConnection, Backend] = field(default_factory=dict)
    effect_connections: dict[int, ProxyConnection] = field(default_factory=dict)
    pids_with_temporary_tables: set[int] = field(default_factory=set)
    is_running_rule: bool = False
    effect_read_count: int = 0

    def close(self) -> None:
        for connection in self.effect_connections.values():
            connection.close()

    def get_backend(self, connection: ProxyConnection) -> Backend:
        if connection not in self.backends:
            self.backends[connection] = Backend(ProxyTransport(connection, self._forward_copy_data))
        return self.backends[connection]

    def get_transport(self, connection: ProxyConnection) -> ProxyTransport:
        return cast(ProxyTransport, self.get_backend(connection).transport)

    def get_effect_backend(self, index: int) -> Backend:
        if index not in self.effect_connections:
            self.effect_connections[index] = self.proxy.listener.open_internal_connection()
        return self.get_backend(self.effect_connections[index])

    def claim_connection(self, connection: ProxyConnection, index: int) -> Backend:
        """Make the session with that `index` the owner of `connection`, and return its backend."""
        if connection.pid in self.pids_with_temporary_tables:
            raise RestoreError("A connection has a temporary table, whose rows cannot be restored.")
        self.owners[connection] = self.reservations[connection] = index
        self.listeners.record_request(connection)
        return self.get_backend(connection)

    def find_connections_in_use(self, index: int) -> set[ProxyConnection]:
        """Return the session's connections, except idle ones, which may be back in a pool."""
        return {each for each, owner in self.reservations.items() if owner == index} | {
            each
            for each in self.get_connections(index)
            if each.is_in_transaction
            or (not self.python_locks.is_mirror(each.pid) and each.execute(_HELD_LOCKS_QUERY).rows)
        }

    def get_connections(self, index: int) -> list[ProxyConnection]:
        return [connection for connection, owner in self.owners.items() if owner == index]

    def drop_connection(self, connection: ProxyConnection) -> None:
        self.proxy.drop_connection(connection)
        self.settings.discard_connection(connection)
        for mapping in (self.owners, self.reservations, self.backends, self.background.held):
            mapping.pop(connection, None)

    def save_settings(self, connection: ProxyConnection, workload: Workload) -> None:
        """Save the settings that the next request of `connection`, which is no step, may change."""
        if (request := connection.peek_request()) and request.is_execution:
            statement = create_statement(connection, request)
            profile = workload.get_profile(statement.sql, statement.parameters)
            self.settings.save_settings(connection, statement, profile)

    def has_stepped(self, connection: ProxyConnection) -> bool:
        """Return whether `connection` has an open transaction in which a session took a step."""
        return connection in self.backends and self.backends[connection].transaction.has_steps

    def has_written(self, connection: ProxyConnection) -> bool:
        """Return whether the open transaction of `connection` has changed or locked a row."""
        if not self.has_stepped(connection) or connection.is_in_failed_transaction:
            return False
        return connection.execute("SELECT pg_current_xact_id_if_assigned()").rows != ((None,),)

    def iter_requesting_connections(self, index: int | None) -> Iterator[ProxyConnection]:
        """Yield the connections whose next request may be from the session with that `index`."""
        for connection in self.proxy.connections:
            owner = self.owners.get(connection, index) if connection.is_in_batch else index
            if self.reservations.get(connection, owner) != index or connection.round_trip:
                continue
            if connection in self.background.held or not connection.peek_request():
                continue
            if self.has_stepped(connection) or not self.background.hold_if_background(connection):
                yield connection

    def check_for_stray_requests(self) -> None:
        """Raise StrayRequestError if a statement has arrived although no session is running."""
        self.proxy.poll(0)
        for connection in self.iter_requesting_connections(None):
            if is_data_request(connection):
                raise StrayRequestError(get_next_template(connection))

    def watch_for_stray_requests(self, deadline: float) -> None:
        """Check until `deadline`. Serve what precedes a statement, such as BEGIN or a ping."""
        while (seconds := deadline - time.monotonic()) > 0:
            connection = next(self.iter_requesting_connections(None), None)
            if connection is None:
                self.proxy.poll(seconds)
            elif is_data_request(connection):
                raise StrayRequestError(get_next_template(connection))
            else:
                connection.forward_request()

    def has_invisible_work(self, worker: Worker) -> bool:
        """Return whether the callable of `worker` may have started work that cannot be observed."""
        return self.timing.has_external_clients or self.activity.has_timers or worker.is_async

    def has_unknown_poller(self) -> bool:
        """Return whether a pending request may be that of a poller that has not been observed."""
        return self.activity.count_querying_pollers() > self.background.client_count

    def may_send_in_parallel(self, worker: Worker) -> bool:
        return self.has_invisible_work(worker) or self.activity.has_other_threads

    def is_about_to_send(self) -> bool:
        """Return whether a client is connecting, or a thread has been woken and has not yet run."""
        return bool(self.proxy.listener.starting_clients) or self.activity.has_runnable_thread()

    def _forward_copy_data(self, connection: ProxyConnection) -> None:
        deadline = time.monotonic() + self.step_seconds
        while not connection.forward_copy_data():
            if time.monotonic() > deadline or connection.is_disconnected:
                message = f"The data of a COPY did not end within {self.step_seconds:g} s."
                raise SearchAbortedError(StopReason.STEP_TIMEOUT, message)
            self.proxy.poll(deadline - time.monotonic())
