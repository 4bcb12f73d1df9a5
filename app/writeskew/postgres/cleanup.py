"""Drop what writeskew created on a user's server, despite Ctrl-C or a lost connection."""

from collections.abc import Callable

from writeskew.postgres import OperationalError
from writeskew.postgres.connection import Connection, QueryError

_INSUFFICIENT_PRIVILEGE = "42501"
_TERMINATE_OWN_BACKENDS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1 AND usename = session_user
"""


def clean_up_and_close(clean_up: Callable[[], None], connection: Connection) -> None:
    """Call `clean_up`, once more if Ctrl-C interrupts it, and then close `connection`."""
    try:
        clean_up()
    except KeyboardInterrupt:
        clean_up()
        raise
    finally:
        connection.close()


def drop_or_explain(drop: Callable[[], None], connection: Connection, manual_sql: str) -> None:
    """Call `drop`, and retry after reopening `connection`. A failure names `manual_sql`."""
    try:
        try:
            drop()
        except OperationalError:
            connection.close()
            connection.open()
            drop()
    except OperationalError as error:
        raise OperationalError(
            f"Could not clean up. {error}\nRun this yourself: {manual_sql}"
        ) from None


def drop_database(connection: Connection, name: str) -> None:
    """Drop the database `name` if it exists, and disconnect its clients."""
    try:
        connection.run(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
    except QueryError as error:
        if error.result.sqlstate != _INSUFFICIENT_PRIVILEGE:
            raise
        # FORCE needs the right to terminate an autovacuum worker. A plain DROP stops it anyway.
        connection.execute_prepared(_TERMINATE_OWN_BACKENDS, name)
        connection.run(f"DROP DATABASE IF EXISTS {name}")
