"""Explores one race file, in a temporary database of its own.

The search is imported late, so that a thread can load it while the server is at work.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from writeskew.explore.race_file.denylist import check_race_file
from writeskew.explore.race_file.parser import RaceFile
from writeskew.explore.race_file.setup import Setup, run_setup
from writeskew.explore.race_file.syntax_check import check_syntax
from writeskew.explore.runtime.options import ExploreOptions
from writeskew.postgres.connection import DEFAULT_QUERY_TIMEOUT_SECONDS, Connection
from writeskew.postgres.restore import RestoreError, Restorer, TemplateRestorer, UndoLogRestorer
from writeskew.postgres.temporary_database import TemporaryDatabase
from writeskew.trace.exploration_result import ExplorationResult
lazy from writeskew.explore.race_file.loaded_race import LoadedRace

_OWN_CONNECTION_COUNT = 3
"""For the explorer, the rules and the restorer."""
_ROLES = "SELECT quote_ident(rolname) FROM pg_roles"


class Server(NamedTuple):
    dsn: str
    is_temporary: bool = False
    locale: str | None = None


class ExploredFile(NamedTuple):
    result: ExplorationResult
    setup: Setup


def explore_file(race: RaceFile, server: Server, options: ExploreOptions) -> ExploredFile:
    """Raise Mistake for an input error in `race`, and OperationalError for one of the server."""

    def explore(loaded: LoadedRace) -> ExploredFile:
        loaded.explorer.run()
        return ExploredFile(loaded.build_result(), loaded.setup)

    return run_with_race(race, server, options, explore)


def run_with_race[Result](
    race: RaceFile,
    server: Server,
    options: ExploreOptions,
    function: Callable[[LoadedRace], Result],
) -> Result:
    """Load `race` and call `function`. After a RestoreError, repeat both with a template copy."""
    check_race_file(race, server.is_temporary)
    with suppress(RestoreError), _load_race(race, server, options, UndoLogRestorer) as loaded:
        return function(loaded)
    with _load_race(race, server, options, TemplateRestorer) as loaded:
        return function(loaded)


@contextmanager
def _load_race(
    race: RaceFile,
    server: Server,
    options: ExploreOptions,
    create_restorer: Callable[[TemporaryDatabase], Restorer],
) -> Iterator[LoadedRace]:
    with _drop_new_roles(server), TemporaryDatabase(server.dsn, locale=server.locale) as database:
        connection = database.connect()
        check_syntax(race, connection)
        # Unlike these, a `lazy import` may hold the global import lock while it waits.
        from writeskew.explore.instrumentation.effects import install_effects

        install_effects(connection)
        seconds = max(options.limits.max_seconds, DEFAULT_QUERY_TIMEOUT_SECONDS)
        setup = run_setup(race, connection, seconds, server.is_temporary)
        database.disconnect(connection)
        session_count = sum(script.copies for script in race.sessions)
        database.start_connecting(_OWN_CONNECTION_COUNT + session_count)
        from writeskew.explore.runtime.environment import Environment

        environment = Environment(database, options, create_restorer)
        from writeskew.explore.race_file.loaded_race import create_explorer

        yield create_explorer(race, setup, environment)


@contextmanager
def _drop_new_roles(server: Server) -> Iterator[None]:
    """Only a temporary cluster can get any, and the next file must find it as this one did."""
    if not server.is_temporary:
        yield
        return
    connection = Connection(server.dsn)
    try:
        before = connection.run(_ROLES)
        try:
            yield
        finally:
            for (role,) in set(connection.run(_ROLES)) - set(before):
                connection.run(f"DROP ROLE {role}")
    finally:
        connection.close()
