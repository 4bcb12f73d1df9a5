"""writeskew scan. What needs psycopg is imported lazily, so that --help works without it."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from writeskew.cli import CommandError
from writeskew.cli.explore_options import (
    add_report_options,
    add_search_options,
    create_jobs_option,
    resolve_output_format,
)
from writeskew.cli.server_options import add_locale_option, add_server_options, require_psycopg
from writeskew.errors import WriteskewError
from writeskew.text_format import escape_lines
lazy from writeskew.cli.scan_runner import ScanConfig, run_scan


@click.command()
@click.argument("file", type=Path)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each pair.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json", "markdown"], case_sensitive=False),
    help="markdown suits a pull request. Default: text.",
)
@add_report_options
@add_search_options
@create_jobs_option("Explore up to N pairs at once, each with its own application and database.")
@add_server_options
@add_locale_option
def scan(
    file: Path,
    as_json: bool,
    output_format: str | None,
    html: Path | None,
    junit: Path | None,
    jobs: int,
    dsn: str | None,
    pg_bin: Path | None,
    locale: str | None,
    **search_options: Any,
) -> None:
    """Race every pair of an application's operations.

    FILE is TOML. It says how to start the application, in any language, and lists its requests
    and jobs. With no rule, each pair must end as it does when one runs after the other. An option
    here overrides the same option in FILE.

    Exits with 0 if every pair is safe or bounded, with 1 if one is unsafe or fails, and with 2 if
    one was inconclusive or the scan could not run.
    """
    output_format = resolve_output_format(as_json, output_format)
    if any(path and path.resolve() == file.resolve() for path in (html, junit)):
        raise click.UsageError("--html and --junit take the report to write, not the scan file.")
    require_psycopg()
    context = click.get_current_context()
    overrides = {
        name: value
        for name, value in search_options.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    config = ScanConfig(file, overrides, output_format, jobs, dsn, pg_bin, locale)
    try:
        context.exit(run_scan(config, junit, html))
    except WriteskewError as error:
        raise CommandError(escape_lines(str(error))) from None
