"""Calls the user's `reset` before an execution."""

import time

from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.options import Race
from writeskew.explore.application.rule_runner import RuleRunner
from writeskew.explore.runtime.environment import Environment

_MIN_SPAWN_SECONDS = 0.001
"""Listing child processes is slow, and a quicker call has started none."""


def run_reset(race: Race, registry: ConnectionRegistry, environment: Environment) -> None:
    """Call it in a worker, as it may query, for instance to refill a cache."""
    if (reset := race.reset) is None:
        return
    index, seconds = len(race.functions), 0.0

    def measure_reset() -> object:
        nonlocal seconds
        start_time = time.monotonic()
        value = reset()
        seconds = time.monotonic() - start_time
        return value

    RuleRunner(registry, environment, index).run(measure_reset)
    worker = registry.workers[index]
    if worker.exception:
        raise worker.exception
    # What it has started, such as a server, is no session's work.
    may_have_spawned = seconds > _MIN_SPAWN_SECONDS or worker.is_async
    registry.activity.ignore_work(registry.activity.find_unfinished_work(may_have_spawned))
