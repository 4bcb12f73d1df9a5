import click

from writeskew.cli.guard_options import GuardListFlags, print_notes
from writeskew.cli.scenario_options import add_scenario_options
from writeskew.cli.terminal import json_option, print_json, print_lines, print_table
from writeskew.json_object import Json
from writeskew.limits import MAX_COMMAND_BUDGET
from writeskew.model.analysis import compare as analysis
from writeskew.model.guards.steps import Guard
from writeskew.model.scenario import Scenario
from writeskew.schemas.analysis_requests import make_budget_field, make_compare_body
from writeskew.trace.verdict import Verdict

_HEADINGS_BY_METRIC = {
    "invariant_held": "held",
    "final_credits": "credits",
    "effects": "effects",
    "valid_requests_lost": "lost",
    "duplicate_grants": "duplicates",
    "retries": "retries",
    "total_lock_wait_ms": "wait_ms",
}


class _Flags(GuardListFlags):
    budget = make_budget_field(MAX_COMMAND_BUDGET)


@click.command()
@add_scenario_options(make_compare_body(MAX_COMMAND_BUDGET), _Flags)
@json_option
def compare(
    scenario: Scenario, guards: tuple[str | Guard, ...] | None, budget: int, as_json: bool
) -> None:
    """Run one workload under every guard, and recommend one.

    FILE is a scenario in JSON; - reads standard input. Flags override it.
    """
    result = analysis.compare_guards(scenario, guards, budget)
    if as_json:
        print_json(result)
        return
    print_notes(result)
    print_table([_select_columns(row) for row in result["rows"]])
    guards_by_caveat: dict[str, list[str]] = {}
    for row in result["rows"]:
        for caveat in filter(None, (row["caveat"], None if row["metrics"] else row["summary"])):
            guards_by_caveat.setdefault(caveat, []).append(row["guard"])
    for caveat, names in guards_by_caveat.items():
        print_lines("", f"{', '.join(names)}: {caveat}")
    print_lines("", result["recommendation"]["reason"])
    _print_assumptions(result["rows"])


def _print_assumptions(rows: list[Json]) -> None:
    """Print the assumptions of `rows`, except for unsafe guards, whose verdict needs none."""
    rows = [row for row in rows if row["verdict"] != Verdict.UNSAFE]
    guards_by_assumption: dict[str, list[str]] = {}
    for row in rows:
        for assumption in row["assumptions"]:
            guards_by_assumption.setdefault(assumption, []).append(row["guard"])
    if guards_by_assumption:
        print_lines("", "The verdicts assume:")
    for assumption, names in guards_by_assumption.items():
        guard_suffix = f" ({', '.join(names)})" if len(names) < len(rows) else ""
        print_lines(f"- {assumption}{guard_suffix}")


def _select_columns(row: Json) -> Json:
    metrics = row["metrics"] or {}
    return {
        **{name: row[name] for name in ("guard", "isolation", "verdict", "survives_bypass")},
        **{
            heading: metrics[name]
            for name, heading in _HEADINGS_BY_METRIC.items()
            if name in metrics
        },
    }
