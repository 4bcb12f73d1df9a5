"""Instruments a sandbox's database for one exploration, or once for a series of them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.options import ExploreOptions
from writeskew.postgres.connection import Connection
from writeskew.postgres.restore import RestoreError, UndoLogRestorer
from writeskew.postgres.statistics import analyze_tables
from writeskew.postgres.temporary_database import TemporaryDatabase


class EnvironmentProvider:
    def __init__(self, database: TemporaryDatabase, connection: Connection) -> None:
        self._database = database
        self._connection = connection
        self._environment: Environment | None = None
        self._is_kept = False
        self._stack = ExitStack()

    @contextmanager
    def keep_environment(self) -> Iterator[None]:
        self._is_kept = True
        try:
            yield
        finally:
            self._is_kept = False
            self._close_environment()

    @contextmanager
    def provide_environment(self, options: ExploreOptions) -> Iterator[Environment]:
        environment = self._reuse_environment(options) or self._create_environment(options)
        try:
            yield environment
        finally:
            if not self._is_kept:
                self._close_environment()

    def _reuse_environment(self, options: ExploreOptions) -> Environment | None:
        if environment := self._environment:
            environment.options = options
            environment.start_over()
            try:
                environment.restorer.restore()  # A background client may have written meanwhile.
            except RestoreError:
                self._close_environment()
        return self._environment

    def _create_environment(self, options: ExploreOptions) -> Environment:
        analyze_tables(self._connection)
        environment = Environment(self._database, options, UndoLogRestorer, is_application=True)
        self._environment = self._stack.enter_context(closing(environment))
        assert isinstance(environment.restorer, UndoLogRestorer)
        self._stack.enter_context(closing(environment.restorer))
        return environment

    def _close_environment(self) -> None:
        self._environment = None
        self._stack.close()
