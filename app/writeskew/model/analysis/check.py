"""The verdict on a scenario's guard, as the API's response."""

from writeskew.json_object import Json
from writeskew.limits import CHECK_BUDGET
from writeskew.model.analysis.assumptions import list_assumptions, list_used_guards
from writeskew.model.analysis.budget import WorkBudget
from writeskew.model.analysis.counterexample import build_counterexample
from writeskew.model.analysis.initial_states import BOUNDARY_RUN_COUNT
from writeskew.model.analysis.search_result import FaultKind
from writeskew.model.analysis.verdict import (
    CheckResult,
    InitialStateResult,
    check_guard,
    derive_verdict,
)
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.guards.steps import Guard, Isolation
from writeskew.model.scenario import Scenario
from writeskew.text_format import format_count, join_clauses
from writeskew.trace.verdict import Verdict

_MAX_GUARDS_IN_SUMMARY = 3
"""The response's `guards` field lists all of them."""

_FAULT_DESCRIPTIONS = {
    FaultKind.NEVER_GRANTS: "no timing grants a request, although there is room",
    FaultKind.PAID_TWICE: "there is a timing that pays one request twice",
    FaultKind.DEADLOCK: "there is a timing that deadlocks",
}


def check_scenario(scenario: Scenario, budget: int = CHECK_BUDGET) -> Json:
    work_budget = WorkBudget(budget)
    check_result = check_guard(scenario, work_budget, budget)
    counterexample = _select_counterexample(check_result)
    state_count = sum(result.bfs_result.state_count for result in check_result.all_results)
    summary = [
        _describe_verdict(check_result, counterexample, state_count),
        *(f"Also, {_FAULT_DESCRIPTIONS[fault]}." for fault in check_result.faults[1:]),
        _describe_scope(check_result),
    ]
    if counterexample and counterexample["changes"]:
        summary.append(_describe_changes(counterexample))
    return {
        "inputs": scenario.to_json(),
        "verdict": check_result.verdict.value,
        "summary": " ".join(summary),
        "guards": [
            {"guard": guard.name, "isolation": isolation}
            for guard, isolation in list_used_guards(scenario)
        ],
        "starts": _serialize_starts(check_result),
        "assumptions": list_assumptions(scenario),
        "bounds": {
            "runs": scenario.run_count,
            "dispatches_per_run": scenario.max_dispatches,
            "retries": scenario.retries,
            "customers": scenario.customer_count,
            "back_office": scenario.back_office,
        },
        "states": state_count,
        "work": budget - work_budget.remaining,
        "budget": budget,
        "properties": _build_properties(check_result),
        "counterexample": counterexample,
    }


def _select_counterexample(check_result: CheckResult) -> Json | None:
    """Build the counterexample of the most severe fault in `check_result`."""
    given = check_result.scenario
    for fault in FaultKind:
        if start := check_result.find_result_with_fault(fault):
            counterexample = build_counterexample(
                start.scenario, fault, start.bfs_result.faults[fault]
            )
            runs = counterexample["request"]["runs"]
            # Omitting runs that the fault does not need is not reported as a change.
            run_count = max(runs if isinstance(runs, int) else len(runs), given.run_count)
            changes = list_start_changes(given, start.scenario, runs=run_count)
            return {**counterexample, "start": start.name, "changes": changes}
    return None


def list_start_changes(given: Scenario, used: Scenario, **overrides: int) -> list[Json]:
    """List the fields in which the initial state `used`, with `overrides`, differs from `given`."""
    given_fields = _get_start_fields(given)
    return [
        {"field": name, "given": given_fields[name], "used": value}
        for name, value in (_get_start_fields(used) | overrides).items()
        if value != given_fields[name]
    ]


def _get_start_fields(scenario: Scenario) -> dict[str, int]:
    """Return the fields of `scenario` that a boundary initial state may change."""
    fields = {
        "limit": scenario.limit,
        "existing_credits": scenario.existing_credits,
        "runs": scenario.run_count,
        "customers": scenario.customer_count,
    }
    return {field: value for field, value in fields.items() if scenario.race.has_field(field)}


def _serialize_starts(check_result: CheckResult) -> list[Json]:
    """Serialize the initial states, merging those that differ only in their runs' guards."""
    groups: dict[tuple[object, ...], list[InitialStateResult]] = {}
    for result in _get_reported_searches(check_result):
        key = (result.name, *_get_start_fields(result.scenario).values())
        groups.setdefault(key, []).append(result)
    entries = []
    for group in groups.values():
        start = group[0]
        faults = [fault for result in group for fault in result.bfs_result.faults]
        is_complete = all(result.bfs_result.is_complete for result in group) and (
            check_result.covers_all_boundary_states or start.scenario is check_result.scenario
        )
        verdict = derive_verdict(faults, is_complete)
        entries.append(
            {"start": start.name, **_get_start_fields(start.scenario), "verdict": verdict.value}
        )
    return entries


def _get_reported_searches(check_result: CheckResult) -> list[InitialStateResult]:
    return (
        check_result.boundary_results
        if check_result.scenario.starts_over_limit
        else check_result.all_results
    )


def _build_properties(check_result: CheckResult) -> Json:
    is_one_request = check_result.scenario.race.is_one_request
    paid_twice = check_result.can_have_fault(
        FaultKind.BREACH if is_one_request else FaultKind.PAID_TWICE
    )
    can_succeed = None
    if check_result.find_result_with_fault(FaultKind.NEVER_GRANTS):
        can_succeed = False
    elif any(result.bfs_result.can_grant for result in check_result.all_results):
        can_succeed = True
    return {
        "granted_at_most_once": None if paid_twice is None else not paid_twice,
        "valid_request_can_succeed": can_succeed,
        "deadlock_possible": check_result.can_have_fault(FaultKind.DEADLOCK),
    }


def _describe_verdict(
    check_result: CheckResult, counterexample: Json | None, state_count: int
) -> str:
    scenario = check_result.scenario
    violation_description = scenario.race.violation_description
    if counterexample and check_result.verdict is Verdict.UNSAFE:
        return f"Unsafe: there is a timing that {violation_description}. {counterexample['cause']}"
    if counterexample:
        return f"Fails: {_FAULT_DESCRIPTIONS[counterexample['fault']]}. {counterexample['cause']}"
    if check_result.verdict is Verdict.SAFE:
        runs = format_count(
            BOUNDARY_RUN_COUNT if scenario.starts_over_limit else scenario.run_count, "run"
        )
        writers = f"{runs} and the back office" if scenario.back_office else runs
        return f"Safe: no timing of {writers} {violation_description}."
    boundary_note = ""
    if check_result.passed_boundary_states:
        boundary_note = (
            f" It is safe when {BOUNDARY_RUN_COUNT} runs race, which proves nothing for more."
        )
    return (
        f"Inconclusive: nothing in the first {state_count:,} states {violation_description}, "
        f"but the budget ran out.{boundary_note} "
        "Use fewer runs, or raise the budget with `writeskew check --budget`."
    )


def _describe_scope(check_result: CheckResult) -> str:
    scenario = check_result.scenario
    guards = list_used_guards(scenario)
    names = [_describe_guard(*result, scenario) for result in guards[:_MAX_GUARDS_IN_SUMMARY]]
    if len(guards) > len(names):
        names.append(format_count(len(guards) - len(names), "other guard"))
    starts = list(dict.fromkeys(start.name for start in _get_reported_searches(check_result)))
    initial_description = scenario.race.describe_initial_state(
        scenario.initial_count, scenario.limit
    )
    subject = f"This is the verdict on {join_clauses(names)}, tried"
    if scenario.starts_over_limit:
        return (
            f"{subject} {join_clauses(starts)}. The scenario itself starts over the limit, with "
            f"{initial_description}, which no guard can undo."
        )
    starts[0] += f" ({format_count(scenario.run_count, 'run')}, {initial_description})"
    return f"{subject} {join_clauses(starts)}."


def _describe_guard(guard: Guard, isolation: Isolation, scenario: Scenario) -> str:
    built_in = CATALOG[scenario.scenario].get(guard.name)
    name = f"guard {guard.name}"
    if not built_in or built_in.guard != guard:
        name = f"{guard.name} ({', '.join(step.step for step in guard.steps)})"
    return f"{name} at {isolation.replace('_', ' ').upper()}"


def _describe_changes(counterexample: Json) -> str:
    changes = [
        f"{change['field']} from {change['given']:,} to {change['used']:,}"
        for change in counterexample["changes"]
    ]
    return (
        f"The counterexample runs {counterexample['start']}, and changes {join_clauses(changes)}."
    )
