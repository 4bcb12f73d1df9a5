"""A client that sends raw protocol messages, to imitate drivers that are not installed."""

import socket
from urllib.parse import urlsplit

from writeskew.explore.proxy.protocol import (
    BackendMessageType,
    Message,
    MessageStream,
    encode_strings,
    parse_error_fields,
)

SYNC, FLUSH, TERMINATE = Message(b"S"), Message(b"H"), Message(b"X")
PROTOCOL_VERSION = (3 << 16).to_bytes(4)


def build_query(sql):
    return Message(b"Q", encode_strings(sql.encode()))


def build_parse(sql, name=b""):
    return Message(b"P", encode_strings(name, sql.encode()) + bytes(2))


def build_bind(name=b"", portal=b""):
    return Message(b"B", encode_strings(portal, name) + bytes(6))


def build_describe(kind, name=b""):
    return Message(b"D", kind + encode_strings(name))


def build_execute(portal=b"", max_rows=0):
    return Message(b"E", encode_strings(portal) + max_rows.to_bytes(4))


def build_extended(sql):
    return [build_parse(sql), build_bind(), build_execute()]


class RawClient:
    """Connects to a sandbox's `url`, and records the server's responses in `transcript`."""

    def __init__(self, url):
        address = urlsplit(url)
        connection = socket.create_connection((address.hostname, address.port))
        startup = PROTOCOL_VERSION + encode_strings(b"user", b"anyone", b"")
        connection.sendall((len(startup) + 4).to_bytes(4) + startup)
        self.stream = MessageStream(connection)
        self.transcript = []
        self.stream.receive_message()
        self.exchange([Message(b"p", encode_strings(address.password.encode()))])
        self.transcript.clear()

    def exchange(self, messages, last_types=b"Z"):
        """Send `messages`, and read until a response of each of `last_types` has arrived."""
        self.stream.send(messages)
        remaining = list(last_types)
        while remaining:
            response = self.stream.receive_message()
            if response.type[0] == remaining[0]:
                remaining.pop(0)
            if response.type == BackendMessageType.ERROR:
                self.transcript.append(parse_error_fields(response)["C"])
            elif response.type != BackendMessageType.PARAMETER_STATUS:
                self.transcript.append(response)

    def close(self):
        """Send Terminate and wait for the server to disconnect, as asyncpg and node-postgres do."""
        self.stream.send([TERMINATE])
        try:
            self.stream.receive_message()
        except ConnectionError:
            self.stream.disconnect()
