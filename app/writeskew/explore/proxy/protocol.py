"""PostgreSQL's protocol messages, and a non-blocking socket that carries them."""

import select
import socket
import ssl
import struct
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from writeskew.postgres import QueryTimeoutError
from writeskew.postgres.connection import DEFAULT_QUERY_TIMEOUT_SECONDS

_HEADER = struct.Struct("!cI")
_CHUNK_BYTES = 65_536
_WOULD_BLOCK_ERRORS = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class FrontendMessageType:
    """The types of a client's messages."""

    QUERY, PARSE, BIND, DESCRIBE, EXECUTE, CLOSE = b"Q", b"P", b"B", b"D", b"E", b"C"
    SYNC, FLUSH, FUNCTION_CALL, PASSWORD, TERMINATE = b"S", b"H", b"F", b"p", b"X"
    COPY_DATA, COPY_DONE, COPY_FAIL = b"d", b"c", b"f"


class BackendMessageType:
    """The types of a server's messages."""

    AUTHENTICATION, BACKEND_KEY_DATA, READY_FOR_QUERY, ERROR, NOTICE = b"R", b"K", b"Z", b"E", b"N"
    PARAMETER_DESCRIPTION, ROW_DESCRIPTION, NO_DATA, DATA_ROW = b"t", b"T", b"n", b"D"
    COMMAND_COMPLETE, PORTAL_SUSPENDED, COPY_IN_RESPONSE = b"C", b"s", b"G"
    PARAMETER_STATUS, NOTIFICATION, PARSE_COMPLETE, CLOSE_COMPLETE = b"S", b"A", b"1", b"3"


class Message(NamedTuple):
    type: bytes
    body: bytes = b""


class BodyReader:
    """Reads the fields of a message's body from left to right."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._position = 0

    def read_bytes(self, size: int) -> bytes:
        self._position += size
        return self._body[self._position - size : self._position]

    def read_integer(self, size: int) -> int:
        return int.from_bytes(self.read_bytes(size))

    def read_integers(self, size: int) -> list[int]:
        """Read a count, and that many integers of `size` bytes."""
        return [self.read_integer(size) for _ in range(self.read_integer(2))]

    def read_string(self) -> bytes:
        text = self.read_bytes(self._body.index(0, self._position) - self._position)
        self._position += 1
        return text

    def read_values(self) -> list[bytes | None]:
        """Read a count, and that many length-prefixed values. A negative length is NULL."""
        count = self.read_integer(2)
        sizes = (int.from_bytes(self.read_bytes(4), signed=True) for _ in range(count))
        return [None if size < 0 else self.read_bytes(size) for size in sizes]


def encode_strings(*texts: bytes) -> bytes:
    return b"".join(text + b"\0" for text in texts)


def build_error(
    sqlstate: str, message: str, severity: bytes = b"ERROR", constraint: str = ""
) -> Message:
    fields = [b"S" + severity, b"V" + severity, b"C" + sqlstate.encode(), b"M" + message.encode()]
    fields += [b"n" + constraint.encode()] if constraint else []
    return Message(BackendMessageType.ERROR, encode_strings(*fields, b""))


def parse_error_fields(message: Message) -> dict[str, str]:
    """Return the fields of an ErrorResponse or NoticeResponse by their one-letter codes."""
    parts = message.body.decode(errors="replace").split("\0")
    return {part[0]: part[1:] for part in parts if part}


class MessageStream:
    """A socket with a queue of received messages and a buffer of unsent bytes."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.socket = connection
        self.inbox: deque[Message] = deque()
        self.is_disconnected = False
        self._write_buffer = bytearray()
        self._read_buffer = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    @property
    def has_unsent_data(self) -> bool:
        return bool(self._write_buffer)

    @property
    def poll_events(self) -> int:
        return select.POLLIN | (select.POLLOUT if self._write_buffer else 0)

    def send(self, messages: Iterable[Message]) -> None:
        for message_type, body in messages:
            self._write_buffer += _HEADER.pack(message_type, len(body) + 4) + body
        self.write()

    def write(self) -> None:
        """Write as many buffered bytes as the socket accepts."""
        try:
            while self._write_buffer:
                del self._write_buffer[: self.socket.send(self._write_buffer[:_CHUNK_BYTES])]
        except _WOULD_BLOCK_ERRORS:
            pass
        except OSError:
            self._write_buffer.clear()  # `read` detects the disconnection.

    def read(self) -> None:
        """Append every complete message that has arrived to `inbox`."""
        try:
            while chunk := self.socket.recv(_CHUNK_BYTES):
                self._read_buffer += chunk
            self.is_disconnected = True
        except _WOULD_BLOCK_ERRORS:
            pass
        except OSError:
            self.is_disconnected = True
        while len(self._read_buffer) >= _HEADER.size:
            message_type, size = _HEADER.unpack_from(self._read_buffer)
            if size >= len(self._read_buffer):  # The size excludes the type byte.
                break
            body = bytes(self._read_buffer[_HEADER.size : size + 1])
            self.inbox.append(Message(message_type, body))
            del self._read_buffer[: max(size + 1, _HEADER.size)]

    def disconnect(self) -> None:
        self.socket.close()
        self.is_disconnected = True

    def wait_for_io(self, deadline: float) -> None:
        """Block until the socket is ready or `deadline` passes, then write and read."""
        remaining_seconds = deadline - time.monotonic()
        if remaining_seconds < 0:
            raise QueryTimeoutError("The server sent no response before the timeout.")
        poller = select.poll()
        poller.register(self, self.poll_events)
        poller.poll(remaining_seconds * 1000)
        self.write()
        self.read()

    def receive_message(self) -> Message:
        deadline = time.monotonic() + DEFAULT_QUERY_TIMEOUT_SECONDS
        while not self.inbox:
            if self.is_disconnected:
                raise ConnectionError("The peer closed the connection.")
            self.wait_for_io(deadline)
        return self.inbox.popleft()
