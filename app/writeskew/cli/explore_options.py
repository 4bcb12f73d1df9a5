"""The options of the commands that search: their limits, isolation level and report files."""

from collections.abc import Callable
from pathlib import Path

import click

from writeskew.explore.runtime.options import Limits

type Command = Callable[..., None]

_ISOLATION_LEVELS = ("read committed", "repeatable read", "serializable")
_DEFAULT_LIMITS = Limits()
_MAX_SECONDS = 7 * 24 * 60 * 60


def add_search_options(command: Command) -> Command:
    """Add --isolation, --max-switches, --max-orders, --max-seconds, --step-seconds and --ignore."""
    options = [
        click.option(
            "--isolation",
            metavar="LEVEL",
            callback=_parse_isolation,
            help="The level of every transaction that names none. Default: the server's own.",
        ),
        click.option(
            "--max-switches",
            type=click.IntRange(min=0),
            metavar="N",
            help="Run only the orders with up to N preemptions. If they have no fault and others "
            "were left out, the verdict is bounded.",
        ),
        click.option(
            "--max-orders",
            type=click.IntRange(min=1),
            default=_DEFAULT_LIMITS.max_executions,
            metavar="N",
            help=f"The most orders to run for one race. Default: {_DEFAULT_LIMITS.max_executions}.",
        ),
        click.option(
            "--max-seconds",
            type=float,
            callback=_validate_seconds,
            default=_DEFAULT_LIMITS.max_seconds,
            metavar="S",
            help=f"The longest search of one race. Default: {_DEFAULT_LIMITS.max_seconds}.",
        ),
        click.option(
            "--step-seconds",
            type=float,
            callback=_validate_seconds,
            default=_DEFAULT_LIMITS.step_seconds,
            metavar="S",
            help=f"How long one statement may run. Default: {_DEFAULT_LIMITS.step_seconds}.",
        ),
        click.option(
            "--ignore",
            multiple=True,
            metavar="TABLE.COLUMN",
            help="With no rule, leave this column, or TABLE.*, out of the comparison with serial "
            "orders. It can be repeated.",
        ),
    ]
    for option in reversed(options):
        option(command)
    return command


def add_report_options(command: Command) -> Command:
    """Add --html and --junit."""
    for name, description in (
        ("--junit", "Also write a JUnit report to this file."),
        ("--html", "Also write the results as one web page."),
    ):
        click.option(
            name, type=Path, metavar="FILE", callback=_validate_report_path, help=description
        )(command)
    return command


def resolve_output_format(as_json: bool, output_format: str | None) -> str:
    """Return the format that --json and --format select together."""
    if as_json and output_format not in (None, "json"):
        raise click.UsageError(f"Choose --json or --format {output_format}, not both.")
    return "json" if as_json else output_format or "text"


def create_jobs_option(description: str) -> Callable[[Command], Command]:
    """Return the decorator that adds --jobs, with the help text `description`."""
    return click.option(
        "--jobs",
        type=click.IntRange(min=1),
        default=1,
        metavar="N",
        help=f"{description} Default: 1.",
    )


def _validate_seconds(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not 0 < seconds <= _MAX_SECONDS:  # click.FloatRange would accept nan.
        raise click.BadParameter(f"Give more than 0 and at most {_MAX_SECONDS}.")
    return seconds


def _parse_isolation(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    level = text and " ".join(text.lower().replace("_", " ").replace("-", " ").split())
    if level not in (None, *_ISOLATION_LEVELS):
        raise click.BadParameter("Give read_committed, repeatable_read or serializable.")
    return level


def _validate_report_path(
    _: click.Context, option: click.Parameter, path: Path | None
) -> Path | None:
    if path and path.suffix.lower() == ".sql":
        raise click.UsageError(
            f"{option.opts[0]} takes the report to write, and would overwrite this SQL."
        )
    return path
