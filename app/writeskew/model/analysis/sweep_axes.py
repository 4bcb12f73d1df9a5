"""Validation of a sweep's axes, and notes on the axes that have no effect."""

from collections.abc import Iterator, Sequence

from writeskew.model.analysis.guard_variants import GuardVariant
from writeskew.model.scenario import InvalidScenarioError, Scenario
from writeskew.model.simulation.workload import ScenarioWorkload

_RUN_OVERRIDES = {
    "gap_ms": "start_ms",
    "think_ms": "think_ms",
    "write_ms": "write_ms",
    "customers": "customer",
}
"""For each scenario field, the RunSpec field that overrides it."""

_PREREQUISITE_FIELDS = {
    "back_office_at_ms": "back_office",
    "seed": "jitter_ms",
    "max_redispatches": "run_timeout_ms",
    "run_timeout_ms": "max_redispatches",
    "retry_backoff_ms": "retries",
}
"""For each field, the field that must be nonzero for it to have any effect."""


def validate_axes(scenario: Scenario, vary: Sequence[tuple[str, range]]) -> None:
    for index, (field, _) in enumerate(vary):
        path = f"vary[{index}].field"
        if any(field == earlier for earlier, _ in vary[:index]):
            raise InvalidScenarioError(path, f'Got "{field}" twice; expected two different fields.')
        if field == "runs" and isinstance(scenario.runs, tuple):
            raise InvalidScenarioError(
                path, '"runs" can vary only as a number, and here it is a list.'
            )


def describe_ineffective_axes(
    scenario: Scenario, variants: list[GuardVariant], vary: Sequence[tuple[str, range]]
) -> Iterator[str]:
    runs = scenario.runs if isinstance(scenario.runs, tuple) else ()
    max_values = scenario._asdict() | {"runs": scenario.run_count}
    max_values |= {field: values[-1] for field, values in vary}
    for field, _ in vary:
        if (run_field := _RUN_OVERRIDES.get(field)) and any(
            getattr(run, run_field) is not None for run in runs
        ):
            yield f"{field} does not move the runs that set their own {run_field}."
        elif (prerequisite := _PREREQUISITE_FIELDS.get(field)) and not max_values[prerequisite]:
            value = str(max_values[prerequisite]).lower()
            yield f"{field} has no effect while {prerequisite} is {value}."
        elif field == "gap_ms" and max_values["runs"] == 1:
            yield f"{field} has no effect on a single run."
        elif field == "deadlock_timeout_ms" and not any(
            ScenarioWorkload(variant.scenario).can_deadlock for variant in variants
        ):
            yield f"{field} has no effect, since no guard here can deadlock."
