"""A database of writeskew's own on any server, which is dropped however the work ends."""

import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Self

from writeskew.postgres import OperationalError, Secret
from writeskew.postgres.cleanup import clean_up_and_close, drop_database, drop_or_explain
from writeskew.postgres.connection import Connection, QueryError, quote_identifier
from writeskew.postgres.locales import check_locale_name, to_icu_locale
from writeskew.postgres.watchdog import start_watchdog

_EMPTY_TEMPLATE = "template0"
_BACKENDS_QUERY = "SELECT FROM pg_stat_activity WHERE datname = $1"
_SETTINGS_QUERY = """
SELECT unnest(setconfig) FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase
WHERE datname = $1 AND setrole = 0
"""
_BACKEND_EXIT_TIMEOUT_SECONDS = 0.05
_POLL_INTERVAL_SECONDS = 0.001
_MAX_CONCURRENT_CONNECTS = 2

_MESSAGES_BY_SQLSTATE = {
    "42501": "The role may not create a database. It needs CREATEDB, and nothing more.",
    "25006": "The server is read-only: it is a standby, or default_transaction_read_only is on. "
    "Use one that can be written to.",
}


class TemporaryDatabase:
    """A context manager for a copy of the database `template`, by default an empty one.

    Without `locale`, it has the locale of its template.
    """

    def __init__(self, dsn: str, *, template: str | None = None, locale: str | None = None) -> None:
        self._dsn = dsn = Secret(dsn)
        self.name = f"writeskew_{secrets.token_hex(8)}"
        self._template = template or _EMPTY_TEMPLATE
        self._locale_clauses = _list_locale_clauses(locale) if locale else [""]
        self._snapshot_name = f"{self.name}_start"
        self._created_names: list[str] = []
        self._connections: list[Connection] = []
        self._pending_connections: list[Future[Connection]] = []

    def __enter__(self) -> Self:
        self._admin = Connection(self._dsn)
        self.server_version = self._admin.get_parameter("server_version")
        self.is_superuser = self._admin.get_parameter("is_superuser") == "on"
        self._exit_stack = ExitStack()
        try:
            self._admin.check_version()
            ((fsync,),) = self._admin.run("SHOW fsync")
            # Copying files is less work than logging their pages, unless each is flushed to disk.
            self._strategy = "STRATEGY FILE_COPY" if fsync == "off" else ""
            names = self.name, self._snapshot_name
            self._exit_stack.enter_context(start_watchdog(self._dsn, names))
            self._create_database(self.name, self._template, self._locale_clauses)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit_stack:
            clean_up_and_close(self._clean_up, self._admin)

    def start_connecting(self, count: int) -> None:
        """Open `count` connections in the background, for the next calls of `connect`."""
        executor = ThreadPoolExecutor(_MAX_CONCURRENT_CONNECTS)
        self._pending_connections += (executor.submit(self._open_connection) for _ in range(count))
        executor.shutdown(wait=False)

    def connect(self) -> Connection:
        """Return a new connection that is closed with the database."""
        pending = self._pending_connections
        connection = pending.pop(0).result() if pending else self._open_connection()
        self._connections.append(connection)
        return connection

    def disconnect(self, connection: Connection) -> None:
        self._connections.remove(connection)
        connection.close()

    def save_snapshot(self) -> None:
        """Copy the database for `restore_snapshot`. Every connection is reopened."""
        self._close_connections()
        self._create_database(self._snapshot_name, self.name, [""])
        self._open_connections()

    def restore_snapshot(self) -> None:
        """Replace the database by a copy of its snapshot. Every connection is reopened."""
        self._close_connections()
        drop_database(self._admin, self.name)
        self._create_database(self.name, self._snapshot_name, [""])
        self._open_connections()

    def _create_database(self, name: str, template: str, alternative_clauses: list[str]) -> None:
        """Create `name` with the first of `alternative_clauses` that the server accepts."""
        if name not in self._created_names:
            self._created_names.append(name)
        for clause in alternative_clauses:
            try:
                source = f"TEMPLATE {quote_identifier(template)} {self._strategy}"
                self._admin.run(f"CREATE DATABASE {name} {source} {clause}")
            except QueryError as error:
                message = _MESSAGES_BY_SQLSTATE.get(error.result.sqlstate or "", str(error))
            else:
                self._configure_database(name)
                if template != _EMPTY_TEMPLATE:
                    self._copy_settings(template, name)
                return
        self._created_names.remove(name)
        raise OperationalError(message)

    def _configure_database(self, name: str) -> None:
        # Nothing here must survive a crash, and disk flushes would be most of the work.
        self._admin.run(f"ALTER DATABASE {name} SET synchronous_commit = off")
        # For a role named writeskew, "$user" would put the user's tables into our own schema.
        if self._admin.get_parameter("session_authorization") == "writeskew":
            ((search_path,),) = self._admin.run("SHOW search_path")
            schemas = [each for each in str(search_path).split(",") if "$user" not in each]
            self._admin.run(
                f"ALTER DATABASE {name} SET search_path = {','.join(schemas) or 'public'}"
            )

    def _copy_settings(self, template: str, name: str) -> None:
        """Copy what ALTER DATABASE has set on `template`, which CREATE DATABASE leaves out."""
        for (setting,) in self._admin.execute_prepared(_SETTINGS_QUERY, template):
            key, _, value = str(setting).partition("=")
            # FROM CURRENT keeps the quoting of a list, such as search_path.
            self._admin.run("BEGIN READ WRITE")
            self._admin.execute_prepared("SELECT pg_catalog.set_config($1, $2, true)", key, value)
            self._admin.run(f"ALTER DATABASE {name} SET {quote_identifier(key)} FROM CURRENT")
            self._admin.run("COMMIT")

    def _open_connection(self) -> Connection:
        return Connection(self._dsn, dbname=self.name)

    def _close_connections(self) -> None:
        while self._pending_connections:
            with suppress(OperationalError):
                self.disconnect(self.connect())
        for connection in self._connections:
            connection.close()
        # CREATE and DROP DATABASE sleep for 100 ms if they find a backend that is still exiting.
        deadline = time.monotonic() + _BACKEND_EXIT_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if not self._admin.execute_prepared(_BACKENDS_QUERY, self.name):
                break
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _open_connections(self) -> None:
        for connection in self._connections:
            connection.open()

    def _clean_up(self) -> None:
        with suppress(OperationalError):
            if self._admin.is_busy:  # The interrupted statement may be the CREATE DATABASE.
                self._admin.wait()
        with suppress(OperationalError):
            self._close_connections()
        statements = (
            f"DROP DATABASE IF EXISTS {name} WITH (FORCE)" for name in self._created_names
        )
        drop_or_explain(self._drop_databases, self._admin, "; ".join(statements))

    def _drop_databases(self) -> None:
        for name in self._created_names:
            drop_database(self._admin, name)


def _list_locale_clauses(locale: str) -> list[str]:
    """Return CREATE DATABASE options for `locale`: from libc, and then from ICU."""
    check_locale_name(locale)
    clauses = [f"ENCODING UTF8 LOCALE_PROVIDER libc LOCALE '{locale}'"]
    if icu_locale := to_icu_locale(locale):
        clauses.append(f"ENCODING UTF8 LOCALE_PROVIDER icu ICU_LOCALE '{icu_locale}'")
    return clauses
