"""What a verdict on callables relies on, beside what one on their SQL does."""

from collections.abc import Iterator

from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.options import Race
from writeskew.explore.runtime.environment import Environment


def iter_assumptions(
    race: Race, registry: ConnectionRegistry, environment: Environment
) -> Iterator[str]:
    yield from registry.background.iter_assumptions()
    yield from registry.server_timers.iter_assumptions()
    yield from registry.observations.iter_assumptions()
    yield from registry.cached_queries.iter_assumptions()
    yield from registry.memory.iter_assumptions()
    yield from registry.settings.iter_assumptions(environment.workload.features)
    if any(map(registry.has_invisible_work, registry.workers[: len(race.functions)])):
        yield (
            "No timer that cannot be observed starts work later than settle_seconds="
            f"{registry.timing.settle_seconds:.3g} after a call has returned."
        )
    if registry.timing.has_external_clients and race.fault_model.max_stall_seconds:
        yield "A stall does not move the clock of another process."
