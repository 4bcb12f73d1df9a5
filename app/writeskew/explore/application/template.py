"""Build a template database once, so that many sandboxes can start as copies of it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from writeskew.explore.application.sandbox import Sandbox
from writeskew.postgres.connection import Connection
from writeskew.postgres.temporary_database import TemporaryDatabase

_TERMINATE_CLIENTS = """
SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity
WHERE datname = $1 AND usename = session_user
"""


@contextmanager
def create_template(
    dsn: str,
    populate: Callable[[str], object],
    is_temporary_server: bool,
    locale: str | None = None,
) -> Iterator[str]:
    """Yield the name of a database that holds what `populate` committed through a sandbox's URL."""
    with ExitStack() as stack:
        with (
            Sandbox(dsn, locale=locale, is_temporary_server=is_temporary_server) as source,
            closing(Connection(dsn)) as admin,
        ):
            populate(source.url)
            # A database cannot be copied while a client, such as a forgotten pool, is connected.
            admin.run(f"ALTER DATABASE {source.database_name} ALLOW_CONNECTIONS false")
            admin.execute_prepared(_TERMINATE_CLIENTS, source.database_name)
            template = stack.enter_context(TemporaryDatabase(dsn, template=source.database_name))
        yield template.name
