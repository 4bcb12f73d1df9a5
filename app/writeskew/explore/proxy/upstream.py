"""Raw connections from the proxy to the real server.

libpq cannot hand over a TLS connection. So it connects once, which resolves the address, password
and use of TLS from the DSN, the environment and ~/.pgpass, and this module repeats what it did.
"""

import hashlib
import socket
import ssl
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from writeskew.explore.proxy.protocol import (
    BackendMessageType,
    FrontendMessageType,
    Message,
    MessageStream,
    encode_strings,
)
from writeskew.explore.proxy.scram import MECHANISM_WITH_CHANNEL_BINDING, ScramClient
from writeskew.postgres import OperationalError, Secret
from writeskew.postgres.connect import connect
from writeskew.postgres.session_timeouts import list_session_timeouts

TLS_REQUEST = (80877103).to_bytes(4)
AUTHENTICATED, CLEAR_PASSWORD = 0, 3
_MD5, _SASL = 5, 10
_METHOD_NAMES = {
    AUTHENTICATED: "none",
    CLEAR_PASSWORD: "password",
    _MD5: "md5",
    _SASL: "scram-sha-256",
}
"""The names in libpq's require_auth option."""
_CONNECT_TIMEOUT_SECONDS = 10


class Upstream:
    def __init__(self, dsn: str, database: str) -> None:
        dsn = Secret(dsn)
        with connect(dsn, dbname=database) as reference:
            info = reference.info
            self.server_version = info.server_version
            self._host, self._address, self._port = info.host, info.hostaddr, info.port
            self._user, self._password = info.user, Secret(info.password)
            self._options = {
                option.keyword.decode(): Secret(option.val.decode())
                for option in reference.pgconn.info
                if option.val
            }
            self._tls_context = (
                _create_tls_context(self._options) if reference.pgconn.ssl_in_use else None
            )
        self._database = database

    def open(self, version: bytes, settings: dict[bytes, bytes]) -> MessageStream:
        """Return an authenticated connection. The user and database in `settings` are ignored."""
        options = self._options.get("options", "").encode() + b" " + settings.get(b"options", b"")
        settings = settings | {
            b"user": self._user.encode(),
            b"database": self._database.encode(),
            b"options": options,
            **{name.encode(): b"0" for name in list_session_timeouts(self.server_version)},
        }
        settings.pop(b"replication", None)  # It would reach beyond the temporary database.
        with ExitStack() as on_error:
            connection = on_error.enter_context(self._connect())
            pairs = b"".join(encode_strings(*pair) for pair in settings.items())
            connection.sendall(_encode_startup_packet(version + pairs + b"\0"))
            stream = MessageStream(connection)
            self._handle_authentication(stream)
            on_error.pop_all()
        return stream

    def cancel(self, request: bytes) -> None:
        with self._connect() as connection:
            connection.sendall(_encode_startup_packet(request))
            connection.recv(1)  # The server disconnects once it has acted.

    def _connect(self) -> socket.socket:
        if not self._address:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(_CONNECT_TIMEOUT_SECONDS)
            directory = self._host.replace("@", "\0", 1) if self._host[0] == "@" else self._host
            connection.connect(f"{directory}/.s.PGSQL.{self._port}")
            return connection
        connection = socket.create_connection((self._address, self._port), _CONNECT_TIMEOUT_SECONDS)
        if self._tls_context is None:
            return connection
        with connection:
            connection.sendall(_encode_startup_packet(TLS_REQUEST))
            if connection.recv(1) != b"S":
                raise OperationalError("The server no longer offers TLS.")
            return self._tls_context.wrap_socket(connection, server_hostname=self._host)

    def _handle_authentication(self, stream: MessageStream) -> None:
        """Log in, and leave the server's AuthenticationOk or error in the inbox of `stream`."""
        preamble = []
        while (message := stream.receive_message()).type not in (
            BackendMessageType.AUTHENTICATION,
            BackendMessageType.ERROR,
        ):
            preamble.append(message)
        method, challenge = int.from_bytes(message.body[:4]), message.body[4:]
        is_error = message.type == BackendMessageType.ERROR
        if not is_error:
            self._check_method(method, challenge)
        if is_error or method == AUTHENTICATED:
            stream.inbox.appendleft(message)
        elif method == _SASL:
            self._run_scram_exchange(stream, challenge.split(b"\0"))
        elif method == _MD5:
            stored = hashlib.md5((self._password + self._user).encode()).hexdigest()
            salted = hashlib.md5(stored.encode() + challenge).hexdigest()
            stream.send(
                [Message(FrontendMessageType.PASSWORD, encode_strings(b"md5" + salted.encode()))]
            )
        else:
            stream.send(
                [Message(FrontendMessageType.PASSWORD, encode_strings(self._password.encode()))]
            )
        stream.inbox.extendleft(reversed(preamble))

    def _check_method(self, method: int, challenge: bytes) -> None:
        """Enforce the DSN's require_auth and channel_binding on the server's `method`."""
        if method not in _METHOD_NAMES:
            raise OperationalError(
                "A sandbox can log in by password, certificate, peer or trust only."
            )
        required = self._options.get("require_auth", "!").split(",")
        name, is_negated = _METHOD_NAMES[method], required[0].startswith("!")
        is_allowed = f"!{name}" not in required if is_negated else name in required
        if self._options.get("channel_binding") == "require":
            is_allowed &= method == _SASL and MECHANISM_WITH_CHANNEL_BINDING in challenge
        if not is_allowed:
            raise OperationalError(
                "The server asks for an authentication method that the DSN forbids."
            )

    def _run_scram_exchange(self, stream: MessageStream, mechanisms: list[bytes]) -> None:
        certificate = None
        if (
            isinstance(stream.socket, ssl.SSLSocket)
            and self._options.get("channel_binding") != "disable"
        ):
            can_bind = MECHANISM_WITH_CHANNEL_BINDING in mechanisms
            certificate = stream.socket.getpeercert(binary_form=True) if can_bind else None
        client = ScramClient(self._password, certificate)

        def send_and_receive(body: bytes) -> bytes:
            stream.send([Message(FrontendMessageType.PASSWORD, body)])
            response = stream.receive_message()
            if response.type != BackendMessageType.AUTHENTICATION:
                raise OperationalError("The server rejected the user or the password.")
            return response.body[4:]

        length = len(client.first_message).to_bytes(4)
        challenge = send_and_receive(
            encode_strings(client.mechanism) + length + client.first_message
        )
        client.verify_server(send_and_receive(client.build_final_message(challenge)))


def _encode_startup_packet(body: bytes) -> bytes:
    """Prefix `body` with its length. Before authentication, a message has no type byte."""
    return (len(body) + 4).to_bytes(4) + body


def _create_tls_context(options: Mapping[str, str]) -> ssl.SSLContext:
    """Verify the server's certificate whenever there is a root certificate, as libpq does."""

    def find_file(option: str, default_name: str) -> Path | None:
        path = Path(options.get(option) or Path.home() / ".postgresql" / default_name)
        return path if path.exists() else None

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = options.get("sslmode") == "verify-full"
    if options.get("sslrootcert") == "system":
        context.load_default_certs()
    elif root := find_file("sslrootcert", "root.crt"):
        context.load_verify_locations(root)
    else:
        context.verify_mode = ssl.CERT_NONE
    if revoked := find_file("sslcrl", "root.crl"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if certificate := find_file("sslcert", "postgresql.crt"):
        key = find_file("sslkey", "postgresql.key")
        context.load_cert_chain(certificate, key, options.get("sslpassword", ""))
    return context
