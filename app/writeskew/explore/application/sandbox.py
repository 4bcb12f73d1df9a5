"""The Python API: a temporary database with a URL, and the search over callables that use it."""

import asyncio
import re
import sys
from collections.abc import Awaitable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from typing import Self, Unpack

from writeskew.explore.application.background import BackgroundClients
from writeskew.explore.application.cached_queries import CachedQueries
from writeskew.explore.application.callables import Function
from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.effects import RecordedEffect, queue_effect, read_effects
from writeskew.explore.application.environment_provider import EnvironmentProvider
from writeskew.explore.application.filled_caches import replace_caches
from writeskew.explore.application.options import Options, Race, parse_race
from writeskew.explore.application.result import Exploration
from writeskew.explore.application.runner import SandboxState, prepare_exploration
from writeskew.explore.application.search_loop import SearchLoop
from writeskew.explore.application.security_variables import move_variables_to_dsn
from writeskew.explore.application.server_timers import ServerTimers
from writeskew.explore.application.state_snapshot import Binding
from writeskew.explore.application.timing import Timing
from writeskew.explore.application.workers import EventLoopThread, Worker, submit_awaitable
from writeskew.explore.instrumentation.effects import install_effects
from writeskew.explore.proxy.listener import HOST
from writeskew.explore.proxy.server import Proxy
from writeskew.explore.proxy.upstream import Upstream
from writeskew.postgres import Secret
from writeskew.postgres.cluster import open_cluster
from writeskew.postgres.temporary_database import TemporaryDatabase
from writeskew.sql.denylist import find_denial
from writeskew.trace.exploration_result import StopReason
from writeskew.trace.verdict import Verdict
lazy from writeskew.explore.scan.pairs import Scan, scan_callables


class Sandbox:
    """A temporary database, on the server of `dsn` or else in a temporary cluster.

    It starts as a copy of the database `template`, if one is named. With `is_temporary_server`,
    statements outside `explore` may change the roles of the server of `dsn`.
    """

    url: str
    """A postgresql:// URL that any driver can use."""
    database_name: str
    state: SandboxState
    """Internal: a scan shares it."""

    def __init__(
        self,
        dsn: str | None = None,
        *,
        template: str | None = None,
        locale: str | None = None,
        is_temporary_server: bool = False,
    ) -> None:
        self._dsn = dsn = None if dsn is None else Secret(dsn)
        self._template = template
        self._locale = locale
        self._is_temporary_server = is_temporary_server or dsn is None
        self._workers: list[Worker] = []
        self._registry: ConnectionRegistry | None = None
        """Of the exploration that is running."""
        self._explored_functions: list[Function] = []
        """Kept alive, as the timing that has been learned refers to them by their identities."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            server = open_cluster() if self._dsn is None else move_variables_to_dsn(self._dsn)
            dsn = Secret(stack.enter_context(server))
            database = TemporaryDatabase(dsn, template=self._template, locale=self._locale)
            self.database_name = name = stack.enter_context(database).name
            install_effects(connection := database.connect())
            proxy = stack.enter_context(closing(Proxy(Upstream(dsn, name), self._find_denial)))
            self._loop = stack.enter_context(closing(EventLoopThread())).loop
            listener = proxy.listener
            self.url = f"postgresql://writeskew:{listener.password}@{HOST}:{listener.port}/{name}"
            self.state = SandboxState(
                EnvironmentProvider(database, connection),
                connection,
                proxy,
                self.url,
                Timing(),
                BackgroundClients(proxy),
                ServerTimers(),
                CachedQueries(),
                exception_sources=[],
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        while self._workers:
            self._workers.pop().close()
        self._stack.close()

    def run[Value](self, awaitable: Awaitable[Value]) -> Value:
        """Await `awaitable` in the loop where `explore` runs async callables, as for their pool."""
        return submit_awaitable(awaitable, self._loop).result()

    def explore(self, *callables: Function, **options: Unpack[Options]) -> Exploration:
        """Run the statements of `callables` in every order, and leave the database as it was."""
        return self._explore(parse_race(callables, options), self._loop)

    async def explore_async(self, *callables: Function, **options: Unpack[Options]) -> Exploration:
        """Do what `explore` does, and run the async `callables` in the caller's event loop."""
        race = parse_race(callables, options)
        return await asyncio.to_thread(self._explore, race, asyncio.get_running_loop())

    def scan(self, *callables: Function, **options: Unpack[Options]) -> Scan:
        """Explore every pair of `callables`, each with itself too."""
        with self.keep_initial_state():
            return scan_callables(self.explore, callables, options)

    def keep_initial_state(self) -> AbstractContextManager[None]:
        """Make all explorations in this context start from the database that the first finds.

        The database is then instrumented only once.
        """
        return self.state.environments.keep_environment()

    def record_effect(self, name: str, key: object = None) -> None:
        """Report an effect outside the database. A repeat of `name` and `key` is dropped.

        Outside `explore`, this does nothing.
        """
        if self._registry:
            queue_effect(self._registry, name, key, sys._getframe(1))

    @property
    def effects(self) -> list[RecordedEffect]:
        """The effects of the current execution, in their order."""
        return read_effects(self._registry, self.state) if self._registry else []

    def _explore(self, race: Race, loop: asyncio.AbstractEventLoop) -> Exploration:
        """Search with the caches as they are, which may be stale, and then race their filling."""
        exploration, caches = self._run_search(race, loop)
        if not caches:
            return exploration
        with replace_caches(caches):
            repeated, _ = self._run_search(race, loop)
        first, second = exploration.result, repeated.result
        result = replace(
            second,
            execution_count=first.execution_count + second.execution_count,
            seconds=first.seconds + second.seconds,
            observed={**second.observed, **first.observed},
        )
        return Exploration(result, repeated.exception)

    def _run_search(
        self, race: Race, loop: asyncio.AbstractEventLoop
    ) -> tuple[Exploration, list[Binding]]:
        """Return the result, and the filled caches that it relies on if it has no fault."""
        for worker in [each for each in self._workers if each.was_interrupted]:
            worker.close()
            self._workers.remove(worker)
        while len(self._workers) <= len(race.functions):
            self._workers.append(Worker(self.state.proxy.wake))
        self._explored_functions += race.functions
        with prepare_exploration(race, self.state, self._workers, loop) as (registry, environment):
            self._registry = registry
            try:
                exploration = SearchLoop(race, registry, environment).explore()
                is_proof = exploration.result.verdict in (Verdict.SAFE, Verdict.BOUNDED)
                has_passed = is_proof or exploration.stop_reason == StopReason.REPLAY_COMPLETED
                return exploration, registry.memory.find_filled_caches() if has_passed else []
            finally:
                self._registry = None

    def _find_denial(self, sql: str) -> str | None:
        own_settings = rf'alter\s+database\s+"?{self.database_name}"?\s+(re)?set\s+(?!tablespace)'
        if self._registry:
            return find_denial(sql, may_change_roles=False)
        if re.match(own_settings, sql, re.IGNORECASE):
            return None
        return find_denial(sql, may_change_roles=self._is_temporary_server)
