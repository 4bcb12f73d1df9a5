"""Explore race files on one server, in this process or in several, and print each result."""

import fcntl
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Thread
from typing import NamedTuple

import click

from writeskew.cli import CommandError
from writeskew.cli.explore_output import ReportPrinter, write_report_on_exit
from writeskew.cli.progress import report_progress
from writeskew.cli.server_options import open_server
from writeskew.errors import Mistake
from writeskew.explore.race_file.connection_count import count_required_connections
from writeskew.explore.race_file.denylist import check_race_file
from writeskew.explore.race_file.file_report import create_file_report
from writeskew.explore.race_file.parser import RaceFile, read_race_file, read_race_stream
from writeskew.explore.race_file.runner import Server, explore_file
from writeskew.explore.runtime.options import ExploreOptions
from writeskew.limits import MAX_CLUSTER_CONNECTIONS
from writeskew.text_format import escape_text
from writeskew.trace.exploration_report import (
    ExplorationReport,
    InputFailure,
    ReportEntry,
    combine_exit_codes,
)
from writeskew.trace.exploration_result import ExplorationResult
from writeskew.trace.script import SCRIPT_FORMATS
lazy from writeskew.cli.process_pool import map_in_processes
lazy from writeskew.explore.race_file.replay_script import format_replay_script
lazy from writeskew.explore.repairs.suggest import suggest_fixes
lazy from writeskew.render.junit import format_junit
lazy from writeskew.render.report.document import format_html
lazy from writeskew.render.script_steps import UnscriptableError

_SWITCH_INTERVAL_SECONDS = 0.0002
"""By default, each reply of the server would wait 5 ms for the thread that imports."""
_INTERRUPTED_MESSAGE = "The command ended before this file had its answer."


class RunConfig(NamedTuple):
    options: ExploreOptions
    schedule_text: str | None
    output_format: str
    should_suggest: bool
    job_count: int
    dsn: str | None
    pg_bin: Path | None
    locale: str | None


def run_explorations(
    files: Sequence[Path], config: RunConfig, junit_path: Path | None, html_path: Path | None
) -> int:
    """Explore `files`, print their results, write the report files, and return the exit code."""
    entries: list[ReportEntry] = []
    printer = ReportPrinter(config.output_format, len(files))

    def list_entries() -> list[ReportEntry]:
        remaining_files = files[len(entries) :]
        return [*entries, *(InputFailure(str(f), _INTERRUPTED_MESSAGE) for f in remaining_files)]

    with (
        write_report_on_exit(junit_path, lambda: format_junit(list_entries())),
        write_report_on_exit(html_path, lambda: format_html(list_entries())),
    ):
        inputs = [_read_input(file, is_temporary=config.dsn is None) for file in files]
        races = [race for race in inputs if not isinstance(race, InputFailure)]
        with _explore_races(races, config, printer) as results:
            for race in inputs:
                entries.append(race if isinstance(race, InputFailure) else next(results))
                printer.print_entry(entries[-1])
    printer.print_summary(entries)
    return combine_exit_codes(entries)


def _read_input(file: Path, is_temporary: bool) -> RaceFile | InputFailure:
    try:
        race = read_race_stream(sys.stdin.buffer) if str(file) == "-" else read_race_file(file)
        check_race_file(race, is_temporary)
    except Mistake as mistake:
        return InputFailure(str(file), str(mistake))
    return race


@contextmanager
def _explore_races(
    races: Sequence[RaceFile], config: RunConfig, printer: ReportPrinter
) -> Iterator[Iterator[ReportEntry]]:
    """Yield an iterator of the results of `races`. With no races, start no server."""
    if not races:
        yield iter(())
        return
    connections_per_job = count_required_connections(
        max(sum(session.copies for session in race.sessions) for race in races)
    )
    job_count = min(config.job_count, len(races), MAX_CLUSTER_CONNECTIONS // connections_per_job)
    # This overlaps the waits for initdb, CREATE DATABASE and the set-up.
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    importer = Thread(target=_import_search)
    importer.start()
    with open_server(config.dsn, config.pg_bin, job_count * connections_per_job) as dsn:
        server = Server(dsn, config.dsn is None, config.locale)
        if job_count == 1:
            yield (_explore_race(race, server, config, printer.print_verdict) for race in races)
        else:
            importer.join()  # A fork would copy the import locks that the thread holds.
            with closing(_explore_in_parallel(races, server, config, job_count)) as results:
                yield results


def _import_search() -> None:
    for name in ("instrumentation.effects", "runtime.environment", "race_file.loaded_race"):
        import_module(f"writeskew.explore.{name}")


def _explore_in_parallel(
    races: Sequence[RaceFile], server: Server, config: RunConfig, job_count: int
) -> Generator[ReportEntry]:
    """Yield the results of `races` in order, from up to `job_count` worker processes.

    Roles belong to the whole cluster. So each file first runs as on a shared server, which refuses
    changes to roles, and on a temporary cluster a refused file then runs alone.
    """

    def explore_race(race: RaceFile) -> ReportEntry:
        with open(lock_file.name) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            entry = _explore_race(race, server._replace(is_temporary=False), config)
            if isinstance(entry, InputFailure) and server.is_temporary:
                fcntl.flock(lock, fcntl.LOCK_EX)
                entry = _explore_race(race, server, config)
        return entry

    with NamedTemporaryFile(prefix="writeskew-jobs-") as lock_file:
        yield from map_in_processes(explore_race, races, job_count)


def _explore_race(
    race: RaceFile,
    server: Server,
    config: RunConfig,
    on_verdict: Callable[[ExplorationReport], None] | None = None,
) -> ReportEntry:
    """Return the report of `race`. Call `on_verdict` before any search for fixes begins."""
    options = config.options._replace(schedule=config.schedule_text)
    try:
        with report_progress(race.name, options.limits) as on_execution:
            exploration = explore_file(race, server, options._replace(on_execution=on_execution))
        report = create_file_report(race, exploration.result)
        if config.output_format in SCRIPT_FORMATS:
            _print_script(report.result, exploration.setup.statements, config.output_format)
        if on_verdict:
            on_verdict(report)
        if not config.should_suggest:
            return report
        with report_progress(f"{race.name}, fixes", options.limits) as on_execution:
            options = config.options._replace(on_execution=on_execution)
            suggestions = suggest_fixes(race, exploration.result, server, options)
    except Mistake as mistake:
        return InputFailure(race.name, str(mistake))
    return report._replace(fixes=suggestions.fixes, fixes_note=suggestions.note)


def _print_script(result: ExplorationResult, setup: Sequence[str], script_format: str) -> None:
    try:
        click.echo(format_replay_script(result, setup, script_format), nl=False)
    except UnscriptableError as error:
        if result.counterexample:
            raise CommandError(escape_text(str(error))) from None
        click.echo(escape_text(str(error)), err=True)
