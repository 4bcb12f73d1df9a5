"""A temporary schema and advisory key range: the only objects that we touch on a server."""

import secrets
import time
from typing import Any, Self

from writeskew.model.simulation import sql
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.postgres import OperationalError
from writeskew.postgres.cleanup import clean_up_and_close, drop_or_explain
from writeskew.postgres.connection import Connection
from writeskew.postgres.lock_monitor import LockMonitor

UNLIMITED_SECONDS = 24 * 60 * 60
"""One day, which means no limit where a wait or a timer requires a value."""

_DROP_LOCK_TIMEOUT_MS = 10_000
_BACKEND_EXIT_TIMEOUT_SECONDS = 2
"""A server counts a closed connection until its backend has exited."""
_POLL_INTERVAL_SECONDS = 0.02

_PRIVILEGES_SQL = """
SELECT current_setting('transaction_read_only')::bool,
       has_database_privilege(current_database(), 'CREATE'),
       has_parameter_privilege('deadlock_timeout', 'SET')
"""

_FREE_CONNECTIONS_SQL = """
WITH used AS (
    SELECT count(*) AS by_all,
           count(*) FILTER (WHERE usename = session_user) AS by_role,
           count(*) FILTER (WHERE datname = current_database()) AS in_database
    FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL
)
SELECT least(
    current_setting('max_connections')::int - by_all,
    CASE WHEN NOT rolsuper THEN least(
        current_setting('max_connections')::int - by_all
            - current_setting('superuser_reserved_connections')::int
            - coalesce(current_setting('reserved_connections', true)::int, 0),
        nullif(rolconnlimit, -1) - by_role,
        nullif(datconnlimit, -1) - in_database
    ) END
) FROM used, pg_roles, pg_database WHERE rolname = session_user AND datname = current_database()
"""


class TemporarySchema:
    """Owns a control connection, and reuses the runs' connections across workloads."""

    def __init__(self, dsn: str) -> None:
        self._dsn = dsn
        self.schema = f"writeskew_{secrets.token_hex(8)}"
        self._drop_sql = f"DROP SCHEMA IF EXISTS {self.schema} CASCADE"
        self.lock_space = 2**30 + secrets.randbelow(2**30)
        """The first key of our advisory locks, far above the keys that applications choose."""
        self.connections: list[Connection] = []

    def __enter__(self) -> Self:
        self._control_connection = Connection(self._dsn)
        self._control_connection.keeps_plans = False  # A pooler would share prepared statements.
        self.monitor = LockMonitor(self._control_connection)
        self.server_version = self._control_connection.get_parameter("server_version")
        try:
            self._check_server()
        except BaseException:
            self._control_connection.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        clean_up_and_close(self._clean_up, self._control_connection)

    def prepare(self, workload: ScenarioWorkload, connection_count: int) -> list[Connection]:
        """Recreate the tables of `workload`, and return `connection_count` idle connections."""
        workload.scenario.validate_seed_row_count()
        if any(connection.in_transaction for connection in self.connections):
            self.disconnect()
        self._open_connections(connection_count)
        if any(program.has_session_lock for program in workload.programs):
            self._check_dedicated_backends()
        schema = [self._drop_sql, f"CREATE SCHEMA {self.schema}"]
        # A vacuum's lock would make a run's LOCK TABLE wait for an unrelated backend.
        disable_autovacuum = [
            f"ALTER TABLE {table} SET (autovacuum_enabled = off)"
            for table in sql.build_table_definitions(workload)
        ]
        self.execute(
            ";".join(schema + sql.build_setup_sql(workload, self.lock_space) + disable_autovacuum)
        )
        return self.connections[:connection_count]

    def execute(self, statements: str) -> list[tuple[Any, ...]]:
        """Execute `statements` on the control connection, and return the last one's rows."""
        self._control_connection.run(
            sql.build_standalone_sql(sql.qualify_names(statements, self.schema)), UNLIMITED_SECONDS
        )
        return self._control_connection.get_typed_rows()

    def cancel_statements(self) -> None:
        """Cancel the running statement of every connection. This method is thread-safe."""
        for connection in (*self.connections, self._control_connection):
            connection.cancel()

    def disconnect(self) -> None:
        """Close the runs' connections, which releases their locks."""
        # A backend that is blocked would not notice the close, and would keep its locks.
        self.cancel_statements()
        while self.connections:
            self.connections.pop().close()

    def _check_server(self) -> None:
        self._control_connection.check_version()
        self._control_connection.run(_PRIVILEGES_SQL)
        ((is_read_only, may_create, self.may_set_deadlock_timeout),) = (
            self._control_connection.get_typed_rows()
        )
        if is_read_only:
            raise OperationalError(
                "The server is read-only: it is a standby, or default_transaction_read_only is on. "
                "Use one that can be written to."
            )
        if not may_create:
            raise OperationalError(
                "The role may not create a schema in this database. "
                "It needs GRANT CREATE ON DATABASE, and nothing more."
            )

    def _open_connections(self, connection_count: int) -> None:
        if connection_count <= len(self.connections):
            return
        deadline = time.monotonic() + _BACKEND_EXIT_TIMEOUT_SECONDS
        while (
            available := self._count_available_connections()
        ) < connection_count and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
        if available < connection_count:
            raise OperationalError(
                f"This scenario needs {connection_count:,} connections, one for each run, and the "
                f"server has {max(available, 0):,} to spare. Reduce runs, or raise max_connections "
                "or the CONNECTION LIMIT of the role or database."
            )
        while len(self.connections) < connection_count:
            self.connections.append(Connection(self._dsn))

    def _count_available_connections(self) -> int:
        """Count the server's free connection slots plus the runs' open connections."""
        ((free,),) = self.execute(_FREE_CONNECTIONS_SQL)
        return int(free) + len(self.connections)

    def _check_dedicated_backends(self) -> None:
        """Require one backend per connection, because a session lock outlives its transaction."""
        sessions = [self._control_connection, *self.connections]
        first, second = (
            [session.run("SELECT pg_backend_pid()") for session in sessions] for _ in range(2)
        )
        if first != second or len(set(first)) < len(sessions):
            raise OperationalError(
                "These connections share server processes, as behind a pooler, so a session lock "
                "could be left behind. Connect to the server's own port."
            )

    def _clean_up(self) -> None:
        self.disconnect()
        drop_or_explain(self._drop_schema, self._control_connection, self._drop_sql)

    def _drop_schema(self) -> None:
        if self._control_connection.is_busy:  # An interrupted query may create the schema.
            self._control_connection.wait()
        self._control_connection.run(
            sql.build_standalone_sql(self._drop_sql, lock_timeout=_DROP_LOCK_TIMEOUT_MS)
        )
