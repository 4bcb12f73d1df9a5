"""Prepares a sandbox for one exploration, and leaves its database as it was."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from writeskew.errors import Mistake
from writeskew.explore.application.activity import ActivityMonitor
from writeskew.explore.application.background import BackgroundClients
from writeskew.explore.application.cached_queries import CachedQueries
from writeskew.explore.application.callables import build_identity_key
from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.connection_settings import ConnectionSettings
from writeskew.explore.application.effect_queue import EffectQueue
from writeskew.explore.application.environment_provider import EnvironmentProvider
from writeskew.explore.application.memory_monitor import MemoryMonitor
from writeskew.explore.application.monitoring import ExitMonitor, reserve_tool_id
from writeskew.explore.application.notifications import Listeners
from writeskew.explore.application.observations import Observations
from writeskew.explore.application.options import Race
from writeskew.explore.application.python_locks import PythonLockMirror
from writeskew.explore.application.server_timers import ServerTimers
from writeskew.explore.application.shared_memory import SharedMemory
from writeskew.explore.application.timing import Timing
from writeskew.explore.application.uncaught_exceptions import ExceptionSource, UncaughtExceptions
from writeskew.explore.application.workers import Worker
from writeskew.explore.proxy.server import Proxy
from writeskew.explore.runtime.environment import Environment
from writeskew.postgres.connection import Connection, format_array
from writeskew.trace.source_location import SourceLocation

_FIRST_WATCH_SECONDS = 1.5

_UNCOMMITTED_QUERY = """
SELECT query FROM pg_stat_activity WHERE pid = ANY ($1::int[]) AND backend_xid IS NOT NULL
"""
_TEMPORARY_TABLES_QUERY = "SELECT FROM pg_class WHERE relpersistence = 't'"


class SandboxState(NamedTuple):
    """What lasts from one exploration of a sandbox to the next."""

    environments: EnvironmentProvider
    connection: Connection
    proxy: Proxy
    url: str
    timing: Timing
    background: BackgroundClients
    server_timers: ServerTimers
    cached_queries: CachedQueries
    exception_sources: list[ExceptionSource]


@contextmanager
def prepare_exploration(
    race: Race, sandbox: SandboxState, workers: Sequence[Worker], loop: asyncio.AbstractEventLoop
) -> Iterator[tuple[ConnectionRegistry, Environment]]:
    """Hold the proxy's requests and instrument the database. The last worker is for rules."""
    _, _, proxy, url, timing, background, server_timers, cached_queries, _ = sandbox
    cached_queries.start_exploration()
    step_seconds = race.options.limits.step_seconds
    timing.has_stated_settle_seconds |= race.settle_seconds is not None
    if race.settle_seconds is not None and race.settle_seconds != timing.settle_seconds:
        timing.set_settle_seconds(race.settle_seconds)
    with ExitStack() as stack:
        stack.enter_context(proxy.hold_requests(step_seconds))
        stack.callback(background.end_exploration)
        activity = _hold_background_clients(sandbox, loop)
        exit_monitor = ExitMonitor(stack.enter_context(reserve_tool_id()))
        stack.enter_context(activity.timers.watch(exit_monitor))
        listeners = Listeners(proxy.connections, sandbox.connection)
        _end_open_transactions(sandbox)
        pids_with_temporary_tables = _find_temporary_tables(sandbox)
        environment = stack.enter_context(sandbox.environments.provide_environment(race.options))
        search_thread_id = threading.get_ident()

        def is_exempt() -> bool:
            return threading.get_ident() == search_thread_id or activity.is_background_thread()

        memory_monitor = MemoryMonitor(race.functions, is_exempt)
        stack.enter_context(memory_monitor.watch_code())
        uncaught_exceptions = UncaughtExceptions(loop, is_exempt, sandbox.exception_sources)
        stack.enter_context(uncaught_exceptions.watch(exit_monitor))
        registry = ConnectionRegistry(
            proxy,
            workers,
            loop,
            timing,
            background,
            server_timers,
            cached_queries,
            activity,
            uncaught_exceptions,
            stack.enter_context(PythonLockMirror(url, is_exempt)),
            SharedMemory(memory_monitor, [*map(build_identity_key, race.functions)]),
            listeners,
            EffectQueue(proxy.wake),
            Observations(len(race.functions)),
            ConnectionSettings(proxy.connections, sandbox.connection),
            step_seconds,
            pids_with_temporary_tables=pids_with_temporary_tables,
        )
        stack.callback(registry.close)
        yield registry, environment


def _hold_background_clients(
    sandbox: SandboxState, loop: asyncio.AbstractEventLoop
) -> ActivityMonitor:
    timing, background = sandbox.timing, sandbox.background
    sandbox.proxy.poll(0)
    for connection in sandbox.proxy.connections:
        timing.classify_client(connection)
    activity = ActivityMonitor(loop)
    if (activity.has_timers or timing.has_external_clients) and not background.was_observed:
        background.observe(timing.settle_seconds, _FIRST_WATCH_SECONDS)
    else:
        background.hold_known_clients()
    sandbox.server_timers.hold_pollers(background)
    background.start_exploration()
    return activity


def _end_open_transactions(sandbox: SandboxState) -> None:
    """End those that have only read, which an ORM often leaves open with their table locks."""
    connections = [each for each in sandbox.proxy.connections if not each.is_disconnected]
    pids = format_array(connection.pid for connection in connections)
    for (query,) in sandbox.connection.execute_prepared(_UNCOMMITTED_QUERY, pids):
        cause = f"A transaction has changed or locked rows and is still open, after: {query}"
        raise Mistake(SourceLocation("the set-up"), f"{cause}\nCommit it before the search.")
    for connection in connections:
        connection.release_transaction()
        connection.execute("DISCARD SEQUENCES")


def _find_temporary_tables(sandbox: SandboxState) -> set[int]:
    """Return the process IDs of the connections that have any."""
    if not sandbox.connection.run(_TEMPORARY_TABLES_QUERY):
        return set()
    own_tables_query = f"{_TEMPORARY_TABLES_QUERY} AND relnamespace = pg_my_temp_schema()"
    connections = (each for each in sandbox.proxy.connections if not each.is_disconnected)
    return {each.pid for each in connections if each.execute(own_tables_query).row_count}
