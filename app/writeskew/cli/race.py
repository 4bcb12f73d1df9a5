import sys
from functools import partial
from pathlib import Path

import click

from writeskew.cli.result_output import get_writer_rows, omit_zero_outcomes
from writeskew.cli.scenario_options import add_scenario_options
from writeskew.cli.server_options import add_server_options, open_temporary_schema
from writeskew.cli.terminal import (
    json_option,
    print_json,
    print_key_values,
    print_lines,
    print_table,
)
from writeskew.json_object import Json
from writeskew.limits import MAX_TRIALS
from writeskew.model.scenario import Scenario
from writeskew.render.text_table import format_cell
from writeskew.text_format import format_count
lazy from writeskew.conformance.stress_test import run_stress_test  # Needs the postgres extra.


@click.command()
@add_scenario_options()
@click.option(
    "--trials",
    type=click.IntRange(1, MAX_TRIALS),
    default=1_000,
    metavar="N",
    help="How many times to race. Default: 1000.",
)
@add_server_options
@json_option
def race(
    scenario: Scenario, trials: int, dsn: str | None, pg_bin: Path | None, as_json: bool
) -> None:
    """Let real connections race: all read, meet at a barrier, then write.

    FILE is a scenario in JSON, or an export of one; - reads standard input. Flags override it.
    Exits with 0 whatever the trials show, and with 2 if it could not run.
    """
    with open_temporary_schema(scenario, dsn, pg_bin) as schema:
        result = run_stress_test(scenario, schema, trials, partial(_show_progress, trials))
    if as_json:
        print_json(result)
    else:
        _print_totals(result, scenario.race.count_metric)
        _print_sample_trial(result["evidence"])
        print_lines("", result["does_not_prove"])


def _show_progress(trials: int, completed_count: int) -> None:
    """Report progress on one overwritten line in a terminal, or in ten lines in a log."""
    is_terminal = sys.stderr.isatty()
    update_count = 1_000 if is_terminal else 10
    if completed_count * update_count // trials > (completed_count - 1) * update_count // trials:
        line_ending = "\r" if is_terminal and completed_count < trials else "\n"
        click.echo(f"{completed_count:,} of {trials:,} trials{line_ending}", nl=False, err=True)


def _print_totals(result: Json, count_name: str) -> None:
    print_lines(
        f"On PostgreSQL {result['server_version']}, the invariant broke in "
        f"{result['violations']:,} of {result['trials']:,} trials.",
        "",
    )
    totals = {
        "trials": result["trials"],
        "violations": result["violations"],
        count_name: [f"{final} in {n} trials" for final, n in result["final_counts"].items()],
        "outcomes": result["outcomes"],
        "sqlstates": [f"{code} {n} times" for code, n in result["sqlstates"].items()] or None,
        "duplicate_grants": result["duplicate_grants"],
    }
    print_key_values(omit_zero_outcomes(totals))


def _print_sample_trial(evidence: Json) -> None:
    verb = "held" if evidence["invariant_held"] else "broke"
    print_lines("", f"Trial {evidence['trial']:,}, in which it {verb}:", "")
    writer_rows = get_writer_rows(evidence)
    excluded_columns = ("statements", "sqlstates")
    print_table(
        [{name: row[name] for name in row if name not in excluded_columns} for row in writer_rows]
    )
    print_lines("")
    print_table(
        [
            {
                "backend_pid": writer["backend_pid"],
                "answer": _format_statement_result(statement),
                "sql": statement["sql"],
            }
            for writer in writer_rows
            for statement in writer["statements"]
        ]
    )
    for table, rows in evidence["final_rows"].items():
        print_lines("", f"The last rows of {table}:" if rows else f"There are no rows in {table}.")
        if rows:
            print_table(rows)


def _format_statement_result(statement: Json) -> str:
    if statement["sqlstate"]:
        return f"ERROR {statement['sqlstate']}"
    if statement["row_count"] is None:
        return "ok"
    rows = format_count(statement["row_count"], "row")
    values = "; ".join(map(format_cell, statement["rows"]))
    return f"{rows}: {values}" if values else rows
