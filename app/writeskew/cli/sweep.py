import csv
import re
import sys
from collections.abc import Iterator
from typing import IO

import click

from writeskew import limits
from writeskew.cli import CommandError
from writeskew.cli.guard_options import GuardListFlags, parse_ranges, print_notes
from writeskew.cli.scenario_options import add_scenario_options
from writeskew.cli.terminal import json_option, print_json, print_lines, print_table
from writeskew.json_object import Json
from writeskew.model.analysis import sweep as analysis
from writeskew.model.guards.steps import Guard
from writeskew.model.scenario import Scenario
from writeskew.schemas.analysis_requests import make_seeds_field, make_sweep_body
from writeskew.schemas.validation_errors import format_json_value
from writeskew.text_format import escape_text

_TABLE_COLUMNS = (
    "invariant_held",
    "final_credits",
    "effects",
    "valid_requests_lost",
    "duplicate_grants",
    "retries",
    "retries_seen",
    "total_lock_wait_ms",
    "break_share",
    "break_low",
    "break_high",
)


class _Flags(GuardListFlags):
    seeds = make_seeds_field(limits.MAX_COMMAND_SEEDS)


@click.command()
@add_scenario_options(make_sweep_body(limits.MAX_COMMAND_SEEDS), _Flags)
@click.option(
    "--vary",
    "ranges",
    multiple=True,
    metavar="FIELD=FROM:TO[:STEP]",
    help="A field and its range, such as gap_ms=0:40:5. Give it twice for a grid.",
)
@json_option
@click.option(
    "--csv",
    "csv_path",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True),
    help="Write every metric of every cell to this file as CSV; - is standard output.",
)
def sweep(
    scenario: Scenario,
    guards: tuple[str | Guard, ...] | None,
    vary: tuple[analysis.FieldRange, ...],
    seeds: int,
    ranges: tuple[str, ...],
    as_json: bool,
    csv_path: str | None,
) -> None:
    """Vary one or two fields, and find where safety flips.

    FILE is a scenario in JSON; - reads standard input. Flags override it.
    """
    if as_json and csv_path == "-":
        raise click.UsageError("--json and --csv - cannot share standard output.")
    if ranges:
        vary = parse_ranges(scenario.scenario, ranges)
    result = analysis.sweep_parameters(
        scenario,
        guards,
        vary,
        seeds,
        max_cells=limits.MAX_COMMAND_SWEEP_CELLS,
        budget=sys.maxsize,
        track=_track_progress,
    )
    if csv_path:
        try:
            with click.open_file(csv_path, "w", encoding="utf-8") as file:
                _write_csv(result, file)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise CommandError(
                f"Could not write {format_json_value(csv_path)}: {error.strerror}."
            ) from None
    if as_json:
        print_json(result)
        return
    print_notes(result)
    if not csv_path:
        columns = {"guard", *(axis.field for axis in vary), *_TABLE_COLUMNS, "starts_over_limit"}
        print_table([{n: v for n, v in row.items() if n in columns} for row in _iter_rows(result)])
        print_lines("")
    if csv_path != "-":
        _print_boundaries(result)


def _track_progress(cells: list[analysis.CellJob]) -> Iterator[analysis.CellJob]:
    label = f"Simulating {len(cells):,} cells"
    cells_per_redraw = (
        len(cells) // 1000 + 1
    )  # Drawing the bar for every cell would slow a long sweep.
    with click.progressbar(
        cells, label=label, file=sys.stderr, update_min_steps=cells_per_redraw
    ) as bar:
        yield from bar


def _iter_rows(result: Json) -> Iterator[Json]:
    fields = [axis["field"] for axis in result["axes"]]
    for series in result["series"]:
        for cell in series["cells"]:
            row = {"guard": series["guard"], **dict(zip(fields, cell["at"], strict=True))}
            for name, value in cell.items():
                if name == "break_interval":
                    row["break_low"], row["break_high"] = value
                elif name != "at":
                    # `retries` and `seed` are both fields and metrics.
                    row[f"{name}_seen" if name in fields else name] = value
            yield row


def _write_csv(result: Json, file: IO[str]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    for index, row in enumerate(_iter_rows(result)):
        if not index:
            writer.writerow(row)
        row["guard"] = _escape_formula(row["guard"])
        writer.writerow(row.values())


def _escape_formula(name: str) -> str:
    """Insert an apostrophe wherever a spreadsheet could read a formula in `name`.

    That includes positions after a semicolon, which some locales treat as a separator.
    """
    return re.sub(r"^(?![^\W\d])|(?<=;)(?=[\s\"]*[=+@-])", "'", escape_text(name))


def _describe_uniform_outcome(cells: list[Json]) -> str:
    within_limit = [cell for cell in cells if not cell.get("starts_over_limit")]
    if not within_limit:
        return "Every cell starts over the limit."
    outcome = "Holds" if within_limit[0]["invariant_held"] else "Breaks"
    scope = " that starts within the limit" if len(within_limit) < len(cells) else ""
    return f"{outcome} in every cell{scope}."


def _print_boundaries(result: Json) -> None:
    for series in result["series"]:
        messages = [boundary["summary"] for boundary in series["boundaries"]]
        messages = messages or [_describe_uniform_outcome(series["cells"])]
        if series["caveat"]:
            messages[-1] += f" {series['caveat']}"
        print_lines(*(f"{series['guard']}: {message}" for message in messages))
