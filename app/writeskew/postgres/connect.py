"""Connect with a user's DSN, without ever repeating any part of it.

A typo can put the password into the host, the port or the database name, which libpq quotes in its
messages. So those messages are only matched here, and never passed on.
"""

import re
import time
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from writeskew.postgres import OperationalError, Secret, check_platform

type _Connection = psycopg.Connection[tuple[Any, ...]]

# Timeouts for an unresponsive network. The DSN may override them.
_DEFAULT_OPTIONS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "writeskew",
}

_CAUSES_BY_PATTERN = {
    "timeout expired": "it did not answer in time. Check the host and port, or connect_timeout",
    "no password supplied": "it requires a password. Give one in the DSN, PGPASSWORD or ~/.pgpass",
    "authentication failed": "it rejected the user or the password",
    "too many c|slots are reserved": "it has no connection to spare",
    "role .* does not exist": "it has no such role",
    "database .* does not exist": "it has no such database",
    "permission denied for database|not permitted to log in": "the role may not connect",
    "pg_hba.conf": "its pg_hba.conf does not let this user in from here",
    "the database system is": "it is starting up, shutting down or recovering",
    "resolve host|translate host": "the host's name is unknown",
    "Connection refused|No such file|unreachable|No route": "nothing listens at that host and port",
    "SSL|certificate": "TLS could not be set up. Check sslmode and the certificates",
    "Too many open files": "this process may open no more files. Raise ulimit -n",
    "invalid ": "a setting in the DSN has an invalid value",
}
_UNKNOWN_CAUSE = "the reason is withheld, as it may quote a password. psql shows it"

_MALFORMED_DSN_MESSAGE = (
    "The DSN is malformed; it is not shown, as it may hold a password. Write it like "
    "postgresql://user:password@host:5432/database, with special characters percent-encoded, "
    "or like 'host=... user=... dbname=...'."
)

_POOLER_MESSAGE = (
    "The DSN leads to a connection pooler, such as PgBouncer, and not to PostgreSQL itself. "
    "Behind a pooler, connections share server processes with other clients, so nobody can tell "
    "which statement is blocked. Connect to the server's own port."
)
_BACKEND_EXIT_TIMEOUT_SECONDS = 2
_POLL_INTERVAL_SECONDS = 0.01

_one_to_one_dsns: set[Secret] = set()
"""DSNs of proxies that replace the backend key, and are known not to pool connections."""


def connect(dsn: str, **overrides: str) -> _Connection:
    """Return a connection with a dedicated backend. `overrides` replace options of `dsn`."""
    dsn = Secret(dsn)
    check_platform()
    connection = _open_connection(dsn, overrides)
    try:
        if dsn not in _one_to_one_dsns and _fetch_pid(connection) != connection.info.backend_pid:
            if _is_pooled(connection, _open_connection(dsn, overrides)):
                raise OperationalError(_POOLER_MESSAGE)
            _one_to_one_dsns.add(dsn)
    except BaseException:
        connection.close()
        raise
    return connection


def get_pid(dsn: Secret, connection: _Connection) -> int:
    """Return the backend's process id. A proxy may report another one in BackendKeyData."""
    return _fetch_pid(connection) if dsn in _one_to_one_dsns else connection.info.backend_pid


def _fetch_pid(connection: _Connection) -> int:
    try:
        ((pid,),) = connection.execute("SELECT pg_catalog.pg_backend_pid()")
    except psycopg.Error as error:
        raise OperationalError(f"The server refused a first, simple query: {error}") from None
    return int(pid)


def _is_pooled(connection: _Connection, probe: _Connection) -> bool:
    """Close `probe`, and see whether its backend survives that, as only a pooler's does."""
    with probe:
        pid, probe_pid = _fetch_pid(connection), _fetch_pid(probe)
    deadline = time.monotonic() + _BACKEND_EXIT_TIMEOUT_SECONDS
    while pid != probe_pid and time.monotonic() < deadline:
        query = "SELECT FROM pg_catalog.pg_stat_activity WHERE pid = %s"
        if not connection.execute(query, [probe_pid]).rowcount:
            return _fetch_pid(connection) != pid
        time.sleep(_POLL_INTERVAL_SECONDS)
    return True


def _open_connection(dsn: Secret, overrides: dict[str, str]) -> _Connection:
    """Raise outside the handlers: psycopg's exceptions and frames contain the password."""
    if not dsn.strip():  # An unset shell variable must not select the local server.
        raise OperationalError("The DSN is empty.")
    message = _MALFORMED_DSN_MESSAGE
    options: dict[str, Any] = {}
    try:
        options |= _DEFAULT_OPTIONS | conninfo_to_dict(dsn) | overrides
        options["client_encoding"] = "UTF8"
        return psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    except (psycopg.Error, UnicodeError) as error:
        if options:
            message = f"Could not connect to the server: {_describe_cause(str(error))}."
    except BaseException as interruption:  # Such as Ctrl-C, or a test's timeout.
        raise interruption.with_traceback(None) from None
    finally:
        options.clear()
    raise OperationalError(message)


def _describe_cause(libpq_message: str) -> str:
    for pattern, cause in _CAUSES_BY_PATTERN.items():
        if re.search(pattern, libpq_message):
            return cause
    return _UNKNOWN_CAUSE
