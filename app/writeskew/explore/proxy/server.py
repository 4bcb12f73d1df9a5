"""The proxy's connections and their event loop.

A background thread relays what arrives. Inside `hold_requests`, the caller's thread replaces it.
"""

import select
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

from writeskew.explore.proxy.connection import ProxyConnection, ServerDisconnectedError
from writeskew.explore.proxy.listener import Listener, start_thread
from writeskew.explore.proxy.statement_filter import DenialFinder
from writeskew.explore.proxy.upstream import Upstream
from writeskew.postgres import OperationalError
from writeskew.postgres.session_timeouts import list_timeout_resets


class Proxy:
    def __init__(self, upstream: Upstream, find_denial: DenialFinder) -> None:
        self.connections: list[ProxyConnection] = []
        self._timeout_resets = list_timeout_resets(upstream.server_version)
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._new_connections: SimpleQueue[ProxyConnection] = SimpleQueue()
        self.listener = Listener(upstream, find_denial, self.connections, self._add_connection)
        self._start_relaying()

    def close(self) -> None:
        self.listener.close()
        self._stop_relaying()
        self._admit_connections()
        for connection in self.connections:
            connection.close()
        self._wakeup_reader.close()
        self._wakeup_writer.close()

    @contextmanager
    def hold_requests(self, timeout_seconds: float) -> Iterator[None]:
        """Stop relaying. Statements that are running have `timeout_seconds` to end."""
        self._stop_relaying()
        try:
            deadline = time.monotonic() + timeout_seconds
            while busy := [each for each in self.connections if each.is_relaying_statement]:
                if time.monotonic() > deadline:
                    raise OperationalError(
                        f"A statement sent before the search has run for {timeout_seconds:g} s."
                    )
                self._relay_connections(busy)
                self.poll(0.01)
            self._disable_session_timeouts()
            yield
        finally:
            self._start_relaying()

    def wake(self) -> None:
        """Make `poll` return. Any thread may call this."""
        with suppress(OSError):  # A wakeup is pending, or the proxy is closed.
            self._wakeup_writer.send(b"!")

    def poll(self, timeout_seconds: float | None) -> None:
        """Wait for messages or new connections, and put the messages into their inboxes."""
        # The response to a round trip stays unread, for the caller that started it.
        streams = [each.server for each in self.connections if not each.round_trip]
        streams += (each.client for each in self.connections)
        streams_by_descriptor = {
            each.fileno(): each for each in streams if not each.is_disconnected
        }
        poller = select.poll()
        poller.register(self._wakeup_reader, select.POLLIN)
        for descriptor, stream in streams_by_descriptor.items():
            poller.register(descriptor, stream.poll_events)
        for descriptor, _ in poller.poll(timeout_seconds and max(timeout_seconds, 0) * 1000):
            if descriptor in streams_by_descriptor:
                streams_by_descriptor[descriptor].write()
                streams_by_descriptor[descriptor].read()
            else:
                self._wakeup_reader.recv(4096)
        self._admit_connections()
        for connection in self.connections:
            if connection.server.inbox and not connection.round_trip:
                connection.relay_responses()

    def relay(self, timeout_seconds: float | None) -> None:
        """Forward what has arrived, and wait up to `timeout_seconds` for more."""
        self._relay_connections([*self.connections])
        self.poll(timeout_seconds)

    def drop_connection(self, connection: ProxyConnection) -> None:
        self.connections.remove(connection)
        connection.close()

    def _disable_session_timeouts(self) -> None:
        """Undo any relayed SET, such as a pool's, by which a held connection would be closed."""
        for connection in self.connections:
            if not (connection.is_in_batch or connection.is_disconnected):
                with suppress(ServerDisconnectedError):
                    for sql in self._timeout_resets:
                        connection.execute(sql)

    def _relay_connections(self, connections: list[ProxyConnection]) -> None:
        for connection in connections:
            try:
                connection.relay()
            except ValueError, OperationalError, ServerDisconnectedError:
                connection.close()  # The server also disconnects after a malformed message.
            if connection.is_disconnected:
                self.drop_connection(connection)

    def _start_relaying(self) -> None:
        self._is_relaying = True
        self._relay_thread = start_thread(self._relay_until_stopped)

    def _stop_relaying(self) -> None:
        self._is_relaying = False
        self.wake()
        self._relay_thread.join()

    def _relay_until_stopped(self) -> None:
        while self._is_relaying:
            self.relay(None)

    def _add_connection(self, connection: ProxyConnection) -> None:
        self._new_connections.put(connection)
        self.wake()

    def _admit_connections(self) -> None:
        while not self._new_connections.empty():
            self.connections.append(self._new_connections.get())
