"""The steps by which a session releases locks without having sent a statement for that."""

from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.proxy.connection import ProxyConnection
from writeskew.explore.runtime.program import Statement, Steps
from writeskew.explore.runtime.step_protocol import UNLOCK_ALL, StepProtocol


def release_connections(
    registry: ConnectionRegistry,
    protocol: StepProtocol,
    session_name: str,
    requesting: ProxyConnection | None,
) -> Steps[None]:
    """Release what a session's closed connections and free Python locks hold.

    `requesting` has its next request. If that is None, its open transactions are rolled back too.
    """
    for connection in registry.get_connections(protocol.index):
        backend = registry.get_backend(connection)
        if connection is requesting:
            continue
        if registry.python_locks.is_released(connection.pid):
            release = Statement(UNLOCK_ALL, display_sql=f"{UNLOCK_ALL} AS python_lock")
            yield from protocol.execute(backend, release)
            yield from protocol.end_implicit_transaction(backend)
            registry.python_locks.recycle_connection(connection.pid)
        elif connection.client.is_disconnected and not connection.peek_request():
            yield from protocol.roll_back(backend, "Disconnects, which rolls back.")
            yield from protocol.release_session_locks(backend)
            registry.drop_connection(connection)
        elif requesting is None and backend.transaction.has_steps:
            if registry.has_written(connection):
                registry.observations.uncommitted_sessions.add(session_name)
            message = "Leaves its transaction open, and that is rolled back."
            chain = "" if backend.transaction.is_implicit else " AND CHAIN"
            yield from protocol.roll_back(backend, message, f"ROLLBACK{chain}")
