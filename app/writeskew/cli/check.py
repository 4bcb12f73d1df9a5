import json

import click

from writeskew.cli.scenario_options import add_scenario_options
from writeskew.cli.terminal import (
    json_option,
    print_json,
    print_key_values,
    print_lines,
    print_table,
)
from writeskew.json_object import Json
from writeskew.limits import MAX_COMMAND_BUDGET
from writeskew.model.analysis import check as analysis
from writeskew.model.scenario import DEFAULT_SCENARIOS, Scenario
from writeskew.schemas.analysis_requests import make_budget_field, make_check_body
from writeskew.schemas.query_parameters import ScenarioParameters
from writeskew.trace.verdict import Verdict


class _Flags(ScenarioParameters):
    budget = make_budget_field(MAX_COMMAND_BUDGET)


@click.command()
@add_scenario_options(make_check_body(MAX_COMMAND_BUDGET), _Flags)
@json_option
@click.option(
    "--request",
    "only_request",
    is_flag=True,
    help="Print only the counterexample's request, to pipe into `simulate -` or `verify -`.",
)
def check(scenario: Scenario, budget: int, as_json: bool, only_request: bool) -> None:
    """Check a guard in every timing of the scenario, and of a few contested starts.

    Exits with 0 if it is safe, with 1 if it is unsafe or fails, and with 2 if the search was
    inconclusive or could not run. FILE is a scenario in JSON; - reads standard input. Flags
    override it.
    """
    if as_json and only_request:
        raise click.UsageError("Choose --json or --request, not both.")
    result = analysis.check_scenario(scenario, budget)
    counterexample = result["counterexample"]
    if as_json:
        print_json(result)
    elif not only_request:
        _print_result(result)
    elif counterexample:
        print_lines(_format_request(counterexample["request"]))
    else:
        click.echo(result["summary"], err=True)
    click.get_current_context().exit(Verdict(result["verdict"]).exit_code)


def _print_result(result: Json) -> None:
    print_lines(result["summary"], "")
    properties = {n: "unknown" if v is None else v for n, v in result["properties"].items()}
    overview = {
        "verdict": result["verdict"],
        "bounds": result["bounds"],
        **properties,
        "states": result["states"],
        "work": f"{result['work']} of {result['budget']}",
    }
    print_key_values(overview)
    print_lines("")
    print_table(result["starts"])
    print_lines(
        "", "The verdict assumes:", *(f"- {assumption}" for assumption in result["assumptions"])
    )
    if counterexample := result["counterexample"]:
        print_lines("")
        print_table([{n: s[n] for n in ("seq", "run", "message")} for s in counterexample["steps"]])
        if counterexample["note"]:
            print_lines("", counterexample["note"])
        print_lines(
            "",
            "This request shows it. Add --request to pipe it into `writeskew simulate -` or "
            "`writeskew verify -`.",
            _format_request(counterexample["request"]),
        )


def _format_request(request: Json) -> str:
    """Return `request` as JSON, without the fields that have their default values."""
    defaults = DEFAULT_SCENARIOS[request["scenario"]].to_json()
    return json.dumps({n: v for n, v in request.items() if n == "scenario" or v != defaults[n]})
