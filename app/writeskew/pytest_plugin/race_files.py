"""Collect each `*.race.sql` file as one test."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from writeskew.errors import Mistake
from writeskew.text_format import escape_text
lazy from writeskew.explore.race_file.file_report import create_file_report
lazy from writeskew.explore.race_file.parser import read_race_file
lazy from writeskew.explore.race_file.runner import Server, explore_file
lazy from writeskew.explore.runtime.options import ExploreOptions
lazy from writeskew.pytest_plugin.shared_server import SharedServer
lazy from writeskew.render.exploration_text import format_file_report


class RaceFileCollector(pytest.Module):
    """A module in pytest's tree, like a doctest file, so that fixtures of every scope apply."""

    obj = None

    def collect(self) -> Iterator[pytest.Item]:
        def run_test(_writeskew_server: SharedServer) -> None:
            if message := _find_failure(self.path, _writeskew_server):
                pytest.fail(message, pytrace=False)

        yield RaceFileTest.from_parent(self, name="explore", callobj=run_test)


class RaceFileTest(pytest.Function):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name


def _find_failure(path: Path, server: SharedServer) -> str | None:
    """Return the report of the file at `path` if it does not pass, and otherwise print it."""
    try:
        race = read_race_file(path)
        with server.hide_pg_variables():
            target = Server(server.dsn, server.is_temporary_cluster)
            report = create_file_report(race, explore_file(race, target, ExploreOptions()).result)
    except Mistake as mistake:
        return escape_text(str(mistake))
    if not report.has_passed:
        return format_file_report(report)
    print(format_file_report(report))
    return None
