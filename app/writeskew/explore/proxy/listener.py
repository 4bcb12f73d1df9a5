"""Accepts clients on a loopback port, in its own threads: start-up, password and cancellation."""

import secrets
import socket
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress

from writeskew.explore.proxy.connection import ProxyConnection, ServerDisconnectedError
from writeskew.explore.proxy.protocol import (
    BackendMessageType,
    BodyReader,
    Message,
    MessageStream,
    build_error,
    encode_strings,
)
from writeskew.explore.proxy.statement_filter import DenialFinder
from writeskew.explore.proxy.upstream import CLEAR_PASSWORD, TLS_REQUEST, Upstream
from writeskew.postgres import OperationalError

HOST = "127.0.0.1"
THREAD_NAME = "writeskew"

_PROTOCOL_VERSION = (3 << 16).to_bytes(4)
_CANCEL_REQUEST = (80877102).to_bytes(4)
_GSS_REQUEST = (80877104).to_bytes(4)
_MAX_STARTUP_BYTES = 10_000
_STARTUP_TIMEOUT_SECONDS = 10
_CANCEL_POLL_SECONDS = 0.02
_INVALID_PASSWORD, _CONNECTION_FAILURE = "28P01", "08006"
_PASSWORD_REQUEST = BackendMessageType.AUTHENTICATION + (8).to_bytes(4) + CLEAR_PASSWORD.to_bytes(4)


class Listener:
    """Calls `on_connect` for each authenticated client. `connections` are those it may cancel."""

    def __init__(
        self,
        upstream: Upstream,
        find_denial: DenialFinder,
        connections: Collection[ProxyConnection],
        on_connect: Callable[[ProxyConnection], None],
    ) -> None:
        self.password = secrets.token_hex(16)
        self.starting_clients: set[socket.socket] = set()
        """The clients that have connected and are still in the start-up phase."""
        self._upstream = upstream
        self._find_denial = find_denial
        self._connections = connections
        self._on_connect = on_connect
        self._is_closing = False
        self._socket = socket.create_server((HOST, 0))
        self.port: int = self._socket.getsockname()[1]
        self._thread = start_thread(self._accept_clients)

    def close(self) -> None:
        self._is_closing = True
        socket.create_connection((HOST, self.port)).close()  # `accept` returns.
        self._thread.join()
        self._socket.close()

    def open_internal_connection(self) -> ProxyConnection:
        """Open a connection that has no client, for injected statements only."""
        client, peer = socket.socketpair()
        with peer:
            connection = self._open_connection(MessageStream(client), _PROTOCOL_VERSION + b"\0")
        connection.server.inbox.clear()
        return connection

    def _accept_clients(self) -> None:
        while not self._is_closing:
            with suppress(OSError):
                client, _ = self._socket.accept()
                self.starting_clients.add(client)
                start_thread(self._serve_startup, client)

    def _serve_startup(self, client: socket.socket) -> None:
        with suppress(OSError, ValueError, OperationalError), ExitStack() as stack:
            stack.callback(self.starting_clients.discard, client)
            on_failure = stack.enter_context(ExitStack())
            on_failure.enter_context(client)
            client.settimeout(_STARTUP_TIMEOUT_SECONDS)
            while (startup := _read_packet(client)) in (TLS_REQUEST, _GSS_REQUEST):
                client.sendall(b"N")
            if startup.startswith(_CANCEL_REQUEST):
                self.starting_clients.discard(client)
                self._cancel_statement(client, startup)
                return
            client.sendall(_PASSWORD_REQUEST)
            client.recv(1)  # The type of the PasswordMessage.
            password = _read_packet(client)
            stream = MessageStream(client)
            if not secrets.compare_digest(password, encode_strings(self.password.encode())):
                reason = "password authentication failed"
                stream.send([build_error(_INVALID_PASSWORD, reason, b"FATAL")])
                return
            try:
                self._on_connect(self._open_connection(stream, startup))
            except (OSError, OperationalError, ServerDisconnectedError) as error:
                stream.send([build_error(_CONNECTION_FAILURE, f"writeskew: {error}", b"FATAL")])
                return
            on_failure.pop_all()

    def _cancel_statement(self, client: socket.socket, packet: bytes) -> None:
        """Forward `packet`. If its statement is held, do so once that has been running a while."""
        key = packet.removeprefix(_CANCEL_REQUEST)
        connection = next((each for each in [*self._connections] if each.cancel_key == key), None)
        if connection is None:
            return
        if request := connection.held_request:
            client.close()
            while not (connection.round_trip or connection.is_disconnected):
                time.sleep(_CANCEL_POLL_SECONDS)
                if connection.held_request is not request:
                    return
            time.sleep(_CANCEL_POLL_SECONDS)
            if connection.held_request is not request:
                return
        self._upstream.cancel(packet)

    def _open_connection(self, client: MessageStream, startup: bytes) -> ProxyConnection:
        reader, settings = BodyReader(startup), {}
        version = reader.read_bytes(4)
        while name := reader.read_string():
            settings[name] = reader.read_string()
        server = self._upstream.open(version, settings)
        responses: list[Message] = []
        try:
            while not responses or responses[-1].type != BackendMessageType.READY_FOR_QUERY:
                responses.append(server.receive_message())
            key = dict(responses).get(BackendMessageType.BACKEND_KEY_DATA, b"")
            connection = ProxyConnection(client, server, key, self._find_denial)
        except BaseException:
            client.send(each for each in responses if each.type == BackendMessageType.ERROR)
            server.disconnect()
            raise
        server.inbox.extendleft(reversed(responses))
        return connection


def start_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    """Start a daemon thread, whose name tells it apart from the application's threads."""
    thread = threading.Thread(target=function, args=arguments, name=THREAD_NAME, daemon=True)
    thread.start()
    return thread


def _read_packet(client: socket.socket) -> bytes:
    """Read one length-prefixed packet. An unauthenticated client may send only a small one."""
    size = int.from_bytes(_read_exactly(client, 4))
    if size > _MAX_STARTUP_BYTES:
        raise ValueError(f"A start-up packet of {size} bytes exceeds {_MAX_STARTUP_BYTES}.")
    return _read_exactly(client, size - 4)


def _read_exactly(client: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := client.recv(size - len(data))):
            raise ConnectionError("The client closed the connection.")
        data += chunk
    return data
