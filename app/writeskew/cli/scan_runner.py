"""Run a scan, print its results, and write its report files."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import combinations_with_replacement
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

import click

from writeskew.cli.explore_output import get_terminal_width, write_report_on_exit
from writeskew.cli.server_options import open_server
from writeskew.cli.terminal import print_json
from writeskew.errors import WriteskewError
from writeskew.explore.scan.scan_file import read_scan_file
from writeskew.explore.scan.setup import create_scan_template
from writeskew.explore.scan.worker_pool import PairResult, WorkerConfig, explore_pairs
from writeskew.limits import MAX_CLUSTER_CONNECTIONS
from writeskew.render.exploration_text import format_report
from writeskew.render.junit import format_junit
from writeskew.render.scan.html import format_scan_html
from writeskew.render.scan.markdown import format_scan_markdown
from writeskew.render.scan.text import format_scan
from writeskew.text_format import escape_lines, escape_text
from writeskew.trace.exploration_report import (
    ExplorationReport,
    InputFailure,
    combine_exit_codes,
    serialize_report,
)

_CONNECTIONS_PER_JOB = 100


class ScanConfig(NamedTuple):
    file: Path
    option_overrides: Mapping[str, Any]
    output_format: str
    job_count: int
    dsn: str | None
    pg_bin: Path | None
    locale: str | None


def run_scan(config: ScanConfig, junit_path: Path | None, html_path: Path | None) -> int:
    """Return the exit code. The report files are written even if the scan ends early."""
    reports: list[ExplorationReport] = []
    error_message: str | None = "The scan was interrupted."

    def format_junit_report() -> str:
        failures = [InputFailure(str(config.file), error_message)] if error_message else []
        return format_junit([*reports, *failures], "writeskew scan")

    with (
        write_report_on_exit(junit_path, format_junit_report),
        write_report_on_exit(html_path, lambda: format_scan_html(reports, error_message)),
    ):
        try:
            _explore_file(config, reports)
            error_message = None
        except WriteskewError as error:
            error_message = str(error)
            raise
    _print_summary(reports, config.output_format)
    return combine_exit_codes(reports)


def _explore_file(config: ScanConfig, reports: list[ExplorationReport]) -> None:
    """Append the report of each pair to `reports` as it arrives."""
    scan_file = read_scan_file(config.file)
    scan_file = scan_file._replace(options={**scan_file.options, **config.option_overrides})
    pairs = list(combinations_with_replacement(scan_file.operations, 2))
    connection_count = min(config.job_count * _CONNECTIONS_PER_JOB, MAX_CLUSTER_CONNECTIONS)
    is_temporary = config.dsn is None
    with (
        open_server(config.dsn, config.pg_bin, connection_count) as dsn,
        create_scan_template(scan_file, dsn, is_temporary, config.locale) as template,
        closing(
            explore_pairs(
                WorkerConfig(scan_file, dsn, template, is_temporary), pairs, config.job_count
            )
        ) as results,
        click.progressbar(
            results,
            len(pairs),
            "Pairs",
            show_pos=True,
            file=sys.stderr,
            hidden=_is_bar_hidden(config),
        ) as progress,
    ):
        for result in progress:
            reports.append(result.report)
            _print_pair(result, config.output_format)


def _is_bar_hidden(config: ScanConfig) -> bool:
    return not sys.stderr.isatty() or config.output_format == "json"


def _print_pair(result: PairResult, output_format: str) -> None:
    if output_format == "json":
        print_json(serialize_report(result.report))
    if result.log:
        heading = f"The application's last output during {escape_text(result.report.name)}:"
        click.echo(f"\n{heading}\n{indent(escape_lines(result.log), '    ')}\n", err=True)


def _print_summary(reports: Sequence[ExplorationReport], output_format: str) -> None:
    if output_format == "markdown":
        click.echo(format_scan_markdown(reports), nl=False)
    elif output_format == "text":
        width = get_terminal_width()
        click.echo(format_scan(reports, lambda report: format_report(report.result, width)))
