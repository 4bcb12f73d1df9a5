from math import inf
from pathlib import Path

import click

from writeskew.cli.result_output import get_writer_rows, omit_zero_outcomes
from writeskew.cli.scenario_options import add_scenario_options
from writeskew.cli.server_options import add_server_options, open_temporary_schema
from writeskew.cli.terminal import json_option, print_json, print_lines, print_table
from writeskew.json_object import Json
from writeskew.model.scenario import Scenario
from writeskew.render.text_table import format_cell
lazy from writeskew.conformance.verify import verify_scenario  # Needs the postgres extra.

_SIDES = ("model", "postgres")


@click.command()
@add_scenario_options()
@add_server_options
@json_option
def verify(scenario: Scenario, dsn: str | None, pg_bin: Path | None, as_json: bool) -> None:
    """Replay a scenario on a real PostgreSQL, beside the model.

    FILE is a scenario in JSON, or an export of one; - reads standard input. Flags override it.
    Exits with 0 if the two agree, 1 if they differ, and 2 if it could not run.
    """
    with open_temporary_schema(scenario, dsn, pg_bin) as schema:
        result = verify_scenario(scenario, schema)
    if as_json:
        print_json(result)
    else:
        _print_verdict(result)
        _print_comparison(result)
    click.get_current_context().exit(0 if result["agrees"] else 1)


def _print_verdict(result: Json) -> None:
    server = f"PostgreSQL {result['server_version']}"
    if result["agrees"]:
        print_lines(f"The model and {server} agree on all {result['steps_compared']:,} steps.")
        if not result["same_waiter_order"]:
            print_lines(
                "The server served waiters in another order than that of their arrival, as it may. "
                "The model is shown with the server's order, so writeskew simulate differs from it."
            )
        if result["timers_copied"]:
            print_lines(
                "Waiters who had raced for a row had their timers restarted otherwise than in the "
                "model, so the moments of those timeouts were taken from the server, not checked."
            )
    elif difference := result["first_difference"]:
        print_lines(f"The model and {server} differ, first at step {difference['seq']:,}:")
        for side in _SIDES:
            event = difference[side]
            description = (
                f"at {event['at_ms']:,} ms: {event['message']}" if event else "has no such step."
            )
            print_lines(f"  {side:8}  {description}")
    else:
        print_lines(f"The model and {server} take the same steps, but their results differ.")


def _print_comparison(result: Json) -> None:
    model, postgres = (omit_zero_outcomes(result[side]["metrics"]) for side in _SIDES)
    print_lines("")
    print_table(
        [
            {
                "metric": name,
                "model": format_cell(model[name]),
                "postgres": format_cell(postgres[name]),
            }
            | ({} if model[name] == postgres[name] else {"differs": True})
            for name in model
        ]
    )
    rows = [{"side": side, **row} for side in _SIDES for row in get_writer_rows(result[side])]
    print_lines("")
    print_table(sorted(rows, key=lambda row: row.get("run", inf)))
