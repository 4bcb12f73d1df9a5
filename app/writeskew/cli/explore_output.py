"""Print the results of `writeskew explore` as they arrive, and write its report files."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from writeskew.cli.terminal import print_json, print_lines
from writeskew.text_format import escape_text
from writeskew.trace.exploration_report import (
    ExplorationReport,
    InputFailure,
    ReportEntry,
    serialize_report,
)
from writeskew.trace.exploration_summary import list_caveats
lazy from writeskew.render.exploration_text import DEFAULT_WIDTH, format_file_report
lazy from writeskew.render.fixes import format_fixes
lazy from writeskew.render.markdown import format_markdown
lazy from writeskew.render.messages import format_outcome

_PASSED_MARK, _FAILED_MARK, _NO_MARK = "ok      ", "NOT OK  ", "        "


class ReportPrinter:
    """Prints the results of `file_count` files in `output_format`."""

    def __init__(self, output_format: str, file_count: int) -> None:
        self._output_format = output_format
        self._is_single_file = file_count == 1

    def print_verdict(self, report: ExplorationReport) -> None:
        """Print the text report of a single file, so that it does not wait for the fixes."""
        if self._output_format == "text" and self._is_single_file:
            click.echo(format_file_report(report, get_terminal_width()))

    def print_entry(self, entry: ReportEntry) -> None:
        """Print the rest of one file's result, once it is complete."""
        if isinstance(entry, InputFailure):
            click.echo(f"Error: {escape_text(entry.message)}", err=True)
        elif self._output_format == "json":
            print_json(serialize_report(entry))
        elif self._output_format == "text":
            if not self._is_single_file:
                _print_overview_lines(entry)
            if entry.fixes is not None and entry.result.counterexample:
                text = format_fixes(entry, get_terminal_width())
                click.echo(f"\n{text}" if self._is_single_file else f"\n{text}\n")

    def print_summary(self, entries: Sequence[ReportEntry]) -> None:
        """Print what follows the last of `entries`."""
        reports = [entry for entry in entries if isinstance(entry, ExplorationReport)]
        if self._output_format == "markdown" and (reports or not self._is_single_file):
            click.echo(format_markdown(entries), nl=False)
        if self._output_format != "text" or self._is_single_file or not reports:
            return
        failed_reports = [report for report in reports if not report.has_passed]
        for report in failed_reports:
            print_lines("", f"==== {report.file}", "")
            click.echo(format_file_report(report, get_terminal_width()))
        print_lines("")
        for entry in entries:
            if isinstance(entry, InputFailure):
                print_lines(f"{_FAILED_MARK}{entry.file}: has a mistake")
        print_lines(f"{len(reports) - len(failed_reports):,} of {len(entries):,} files passed.")


@contextmanager
def write_report_on_exit(path: Path | None, format_content: Callable[[], str]) -> Iterator[None]:
    """Open `path` before any work, and write to it however the block ends. None writes nothing."""
    if path is None:
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        try:
            yield
        finally:
            file.write(format_content())


def _print_overview_lines(report: ExplorationReport) -> None:
    result = report.result
    mark = _PASSED_MARK if report.has_passed else _FAILED_MARK
    level = result.isolation.replace("_", " ")
    details = f"{level}, orders: {result.execution_count:,}, {result.seconds:.2f} s"
    caveats = (_NO_MARK + caveat for caveat in list_caveats(result))
    print_lines(f"{mark}{report.file}: {format_outcome(report)} ({details})", *caveats)


def get_terminal_width() -> int:
    return shutil.get_terminal_size((DEFAULT_WIDTH, 0)).columns
