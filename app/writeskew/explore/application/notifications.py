"""Brings LISTEN and NOTIFY into the search, once a session has been seen to listen.

Both take effect at a commit, and any commit may carry a trigger's notification, so all commits are
then dependent. A listener receives in steps of its own, which are dependent on the commits too.
"""

import re
from collections.abc import Iterable

from writeskew.explore.application.observations import RestartSearchError
from writeskew.explore.application.transport import is_data_request
from writeskew.explore.proxy.connection import ProxyConnection
from writeskew.explore.runtime.program import Steps
from writeskew.explore.runtime.step_protocol import StepProtocol
from writeskew.postgres.connection import Connection
from writeskew.sql.parse_tree import parse_statement
from writeskew.sql.statement_kind import StatementKind

_CHANNELS_QUERY = "SELECT pg_catalog.quote_ident(c) FROM pg_catalog.pg_listening_channels() AS c"
_LISTENING_ROUTINES_QUERY = r"""
SELECT FROM pg_catalog.pg_proc
WHERE oid >= 16384 AND prosrc ~* '\mlisten\s' LIMIT 1
"""
_LISTEN = re.compile(r"""\blisten\s+["\w]""", re.IGNORECASE)
_SENDER_PID_LENGTH = 4


class Listeners:
    """The connections that listen. Those of `connections` keep the channels that they have."""

    def __init__(
        self, connections: Iterable[ProxyConnection], catalog_connection: Connection
    ) -> None:
        self.has_listening_session = False
        self._has_listening_routine = bool(catalog_connection.run(_LISTENING_ROUTINES_QUERY))
        """Any connection may call it."""
        self._initial_channels = {
            each: channels
            for each in connections
            if not (each.is_disconnected or each.is_in_batch)
            and (channels := each.execute(_CHANNELS_QUERY).rows)
        }
        self._connections = {*self._initial_channels}

    def __contains__(self, connection: ProxyConnection) -> bool:
        return connection in self._connections

    def record_request(self, connection: ProxyConnection) -> None:
        """Take note of a session's next request. The first listener restarts the search."""
        request = connection.peek_request()
        if self._has_listening_routine or (request and _is_listen(request.statement.sql)):
            self._connections.add(connection)
        if connection not in self:
            connection.deferred_notifications = None
            return
        connection.deferred_notifications = connection.deferred_notifications or []
        if not self.has_listening_session:
            self.has_listening_session = True
            raise RestartSearchError

    def restore_channels(self, connection: ProxyConnection) -> None:
        """Undo an execution's LISTEN and UNLISTEN on `connection`, which may be in a pool."""
        if not self.has_listening_session:
            return
        channels = self._initial_channels.get(connection, ())
        was_in_transaction = connection.is_in_transaction
        if was_in_transaction:
            connection.execute("ROLLBACK")
        for sql in ("UNLISTEN *", *(f"LISTEN {name}" for (name,) in channels)):
            connection.execute(sql)
        if was_in_transaction:
            connection.execute("BEGIN")
        connection.deferred_notifications = [] if channels else None
        if not channels:
            self._connections.discard(connection)


class NotificationSteps:
    """Of the session of `protocol`, in one execution of `session_count` sessions."""

    def __init__(self, listeners: Listeners, protocol: StepProtocol, session_count: int) -> None:
        self._listeners = listeners
        self._protocol = protocol
        self._sources = [(Listeners, index) for index in range(session_count)]
        self._uncommitted: set[ProxyConnection] = set()
        """The connections whose open transactions have a statement that was no step."""
        self._may_receive = False
        """The session has sent a statement since it last received."""

    def order_statement(
        self, connection: ProxyConnection, kind: StatementKind, *, is_step: bool
    ) -> Steps[None]:
        """Add a step for the next statement if it touches no table, as LISTEN and NOTIFY do."""
        if not self._listeners.has_listening_session:
            return
        is_data, is_commit = is_data_request(connection), kind is StatementKind.COMMIT
        needs_step = is_commit and connection in self._uncommitted
        if is_commit or kind is StatementKind.ROLLBACK or not connection.is_in_transaction:
            self._uncommitted.discard(connection)
        if is_data and connection.is_in_transaction and not connection.is_in_implicit_transaction:
            self._uncommitted.add(connection)
        else:
            needs_step |= is_data
        self._may_receive |= is_data or needs_step
        if needs_step and not is_step:
            yield from self._protocol.take_client_step()
            self.record_commit()

    def record_commit(self) -> None:
        if self._listeners.has_listening_session:
            self._protocol.record_client_access({*self._sources}, is_visible=False)

    def receive_notifications(self, connections: Iterable[ProxyConnection]) -> Steps[list[bytes]]:
        """Take a step that passes on what `connections` have been sent, and return the payloads."""
        listening = [each for each in connections if each in self._listeners]
        if not (listening and self._may_receive):
            return []
        self._may_receive = False
        yield from self._protocol.take_client_step()
        self._protocol.record_client_access({self._sources[self._protocol.index]}, is_visible=False)
        messages = [message for each in listening for message in each.deliver_notifications()]
        return [message.body[_SENDER_PID_LENGTH:] for message in messages]


def is_notification_statement(sql: str) -> bool:
    return _is_listen(sql) or "notify" in sql.lower()


def _is_listen(sql: str) -> bool:
    root = parse_statement(sql) if _LISTEN.search(sql) else None
    return root is not None and root.type in ("ListenStmt", "DoStmt")
