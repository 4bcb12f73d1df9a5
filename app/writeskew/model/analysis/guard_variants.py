"""The variants of one workload under several guards, for compare and sweep."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from writeskew.json_object import Json
from writeskew.model.guards.catalog import resolve_guard
from writeskew.model.guards.steps import Guard
from writeskew.model.scenario import Scenario, serialize_guard


class GuardVariant(NamedTuple):
    """The workload under one of the guards."""

    name: str
    """Unique among the variants."""
    scenario: Scenario

    @property
    def guard(self) -> Guard:
        return resolve_guard(self.scenario.guard, self.scenario.scenario)

    def to_json(self) -> Json:
        scenario = self.scenario
        return {
            "guard": self.name,
            "definition": serialize_guard(scenario.guard, scenario.scenario),
            "isolation": scenario.isolation or self.guard.isolation,
        }


class GuardVariants(NamedTuple):
    workload: Scenario
    iter_variants: list[GuardVariant]
    notes: list[str]
    """Describes each change made to the scenario as sent."""


def build_variants(scenario: Scenario, guards: Sequence[str | Guard] | None) -> GuardVariants:
    """Build one variant per guard. If `guards` is None, the only variant is `scenario` itself."""
    notes = []
    if scenario.order is not None:
        scenario = scenario._replace(order=None)
        notes.append("The order was left out, since it fits only one guard at one timing.")
    if guards is None:
        guards = [scenario.guard]
    elif isinstance(scenario.runs, tuple) and any(
        run.guard or run.isolation for run in scenario.runs
    ):
        runs = tuple(run._replace(guard=None, isolation=None) for run in scenario.runs)
        scenario = scenario._replace(runs=runs)
        notes.append("The runs' own guards and levels were left out: all use the guard on trial.")
    if isinstance(scenario.guard, Guard) and scenario.guard not in guards:
        guards = [scenario.guard, *guards]
    if scenario.isolation and len(guards) > 1:
        notes.append(f"Every guard runs at {scenario.isolation}, whatever its own level.")
    variants = [
        GuardVariant(name, scenario._replace(guard=guard))
        for name, guard in zip(_assign_unique_names(guards), guards, strict=True)
    ]
    return GuardVariants(scenario, variants, notes)


def _assign_unique_names(guards: Sequence[str | Guard]) -> list[str]:
    """Name each of `guards` uniquely. A built-in guard has priority over a custom one."""
    names: dict[int, str] = {}
    for index, guard in sorted(enumerate(guards), key=lambda pair: isinstance(pair[1], Guard)):
        base_name = name = guard.name if isinstance(guard, Guard) else guard
        numbers = count(2)
        while name in names.values():
            name = f"{base_name} ({next(numbers)})"
        names[index] = name
    return [names[index] for index in range(len(guards))]
