"""Boundary initial states ("contested starts" in the API), which test a guard at its limit.

If the limit allows every run, or none, every guard holds. So each guard is also searched with three
runs:

- one credit below the limit, where one stale count exceeds it;
- with no rows, where a lock on the existing rows locks nothing.

The limit is scaled down, so that three runs can exceed it and a real server can replay the race.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

from writeskew.model.scenario import RunSpec, Scenario
from writeskew.model.simulation.workload import ScenarioWorkload

BOUNDARY_RUN_COUNT = 3
"""Two runs race. A third can wait behind both, or commit between the steps of the others."""

_SCALED_LIMIT = BOUNDARY_RUN_COUNT - 1
_MAX_UNSCALED_LIMIT = 100
"""Up to this value, the state one credit below the limit uses the scenario's own limit."""


InitialState = tuple[str, Scenario]
"""A name, which completes the phrase "the guard was tried", and a scenario."""


def iter_boundary_states(scenario: Scenario) -> Iterator[list[InitialState]]:
    """Yield a list of initial states for each combination of the guards that the runs use."""
    distinct_runs = list_distinct_runs(scenario)
    if distinct_runs == [RunSpec()]:
        yield _build_boundary_states(BOUNDARY_RUN_COUNT, scenario)
        return
    # Any of the runs' guards may race with any other, or with itself, on one customer.
    for runs in combinations_with_replacement(distinct_runs, BOUNDARY_RUN_COUNT):
        yield _build_boundary_states(runs, scenario)


def _build_boundary_states(
    runs: int | tuple[RunSpec, ...], scenario: Scenario
) -> list[InitialState]:
    base = scenario._replace(runs=runs, order=None, customers=1, run_timeout_ms=0)
    if not scenario.race.has_field("limit"):
        return [("in a contested race", base)]
    # One credit below a limit of 1 there are no rows, which is a separate initial state.
    limit = scenario.limit if 1 < scenario.limit <= _MAX_UNSCALED_LIMIT else _SCALED_LIMIT
    from_no_rows = base._replace(limit=_SCALED_LIMIT, existing_credits=0)
    initial_states = [
        ("from the last free place", base._replace(limit=limit, existing_credits=limit - 1)),
        ("from no rows", from_no_rows),
    ]
    # A counterexample comes from the first state that has one, so the scenario's limit is first.
    index = 0 if scenario.limit == 1 else len(initial_states)
    initial_states.insert(index, ("from no rows", from_no_rows._replace(limit=1)))
    if scenario.max_dispatches > 1:
        with_redispatch = from_no_rows._replace(
            runs=_SCALED_LIMIT if isinstance(runs, int) else runs[:_SCALED_LIMIT],
            run_timeout_ms=scenario.run_timeout_ms,
            max_redispatches=1,
        )
        initial_states.append(("with room to pay a request twice", with_redispatch))
    if ScenarioWorkload(base).context.table_is_locked:
        # Runs that a per-customer lock would serialize can deadlock on the table lock.
        initial_states.append(("for two customers", from_no_rows._replace(customers=2)))
    return initial_states


def list_distinct_runs(scenario: Scenario) -> list[RunSpec]:
    """List one run for each distinct (guard, isolation level) in `scenario`."""
    specs = scenario.runs if isinstance(scenario.runs, tuple) else (RunSpec(),)
    choices = dict.fromkeys((spec.guard, spec.isolation) for spec in specs)
    return [RunSpec(guard=guard, isolation=isolation) for guard, isolation in choices]
