"""The progress of a search on standard error: a bar on a terminal, and otherwise lines."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from writeskew.explore.runtime.options import Limits
from writeskew.text_format import escape_text

_BAR_WIDTH = 20
_BAR_DELAY_SECONDS = 0.5
_BAR_INTERVAL_SECONDS = 0.1
_LINE_INTERVAL_SECONDS = 3
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def report_progress(name: str, limits: Limits) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the execution count of the search of `name`.

    The number of schedules is unknown in advance, so the bar shows how much of `limits` is spent.
    """
    is_terminal = sys.stderr.isatty()
    start_time = time.monotonic()
    next_report_seconds = _BAR_DELAY_SECONDS if is_terminal else _LINE_INTERVAL_SECONDS

    def report_execution_count(execution_count: int) -> None:
        nonlocal next_report_seconds
        seconds = time.monotonic() - start_time
        if seconds < next_report_seconds:
            return
        if is_terminal:
            next_report_seconds = seconds + _BAR_INTERVAL_SECONDS
            click.echo(_format_bar(name, limits, execution_count, seconds), nl=False, err=True)
        else:
            next_report_seconds = seconds + _LINE_INTERVAL_SECONDS
            click.echo(escape_text(f"{name}: {execution_count:,} orders so far"), err=True)

    try:
        yield report_execution_count
    finally:
        if is_terminal:
            click.echo(_CLEAR_LINE, nl=False, err=True)


def _format_bar(name: str, limits: Limits, execution_count: int, seconds: float) -> str:
    """Return the bar with the cursor back at its start, so that other output overwrites it."""
    fraction = min(1, max(execution_count / limits.max_executions, seconds / limits.max_seconds))
    bar = ("#" * round(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
    text = f"[{bar}] {execution_count:,} orders, {seconds:.0f} of {limits.max_seconds:g} s: {name}"
    return f"{_CLEAR_LINE}{escape_text(text)[: shutil.get_terminal_size().columns - 1]}\r"
