"""The scope of a verdict: its guards, their isolation levels, and its assumptions."""

from writeskew.model.analysis.initial_states import list_distinct_runs
from writeskew.model.guards.catalog import resolve_guard
from writeskew.model.guards.steps import Guard, Isolation
from writeskew.model.scenario import Scenario


def list_used_guards(scenario: Scenario) -> list[tuple[Guard, Isolation]]:
    """List each distinct (guard, isolation level) that a run of `scenario` uses."""
    used = []
    for run in list_distinct_runs(scenario):
        guard = resolve_guard(run.guard or scenario.guard, scenario.scenario)
        used.append((guard, run.isolation or scenario.isolation or guard.isolation))
    return list(dict.fromkeys(used))


def list_assumptions(scenario: Scenario) -> list[str]:
    if scenario.back_office:
        assumptions = ["A writer either runs the guard at this level, or makes a plain INSERT."]
    else:
        assumptions = ["No writer skips the guard or runs it at another level."]
    if resolve_guard(scenario.guard, scenario.scenario).is_schema_enforced:
        assumptions.append("The guard's trigger or constraints are installed, and stay enabled.")
    if any(step.session for guard, _ in list_used_guards(scenario) for step in guard.steps):
        assumptions.append(
            "No transaction pooler, such as PgBouncer in transaction mode, is in use: it would "
            "hand the connection that holds the session lock to another client."
        )
    if scenario.max_dispatches == 1 and not scenario.race.is_one_request:
        assumptions.append("No request is sent twice. Set run_timeout_ms to try that too.")
    return assumptions
