"""The export formats of a scenario."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from writeskew.export.document import iter_export_chunks
from writeskew.export.race import export_race_file
from writeskew.limits import MAX_SCRIPT_EVENTS, MAX_SCRIPT_SESSIONS, MAX_SESSIONS
from writeskew.model.scenario import Scenario
from writeskew.model.scripting.script import build_script
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.render.isolationtester import format_isolationtester_spec
from writeskew.render.psql import format_psql_script
from writeskew.schemas.fields import Choice
from writeskew.schemas.query_parameters import Query

TEXT_MEDIA_TYPE = "text/plain"


class ExportFormat(NamedTuple):
    extension: str
    media_type: str
    write: Callable[[Scenario], Iterable[bytes]]
    """Raises any validation error when called, before it yields the first chunk."""


FORMATS = {
    "json": ExportFormat(
        "json", "application/json", lambda scenario: iter_export_chunks(simulate_scenario(scenario))
    ),
    "sql": ExportFormat(
        "sql",
        TEXT_MEDIA_TYPE,
        lambda scenario: [format_psql_script(build_script(scenario)).encode()],
    ),
    "isolationtester": ExportFormat(
        "spec",
        TEXT_MEDIA_TYPE,
        lambda scenario: [format_isolationtester_spec(build_script(scenario)).encode()],
    ),
    "race": ExportFormat(
        "race.sql", TEXT_MEDIA_TYPE, lambda scenario: [export_race_file(scenario).encode()]
    ),
}


class ExportQuery(Query):
    format = Choice(
        list(FORMATS),
        "The kind of file: `json` has the inputs, metrics, runs and whole trace; `sql` is a script "
        "to follow in several psql windows; `isolationtester` is a spec for that tool. These "
        f"two take at most {MAX_SCRIPT_SESSIONS} writers and {MAX_SCRIPT_EVENTS:,} events. `race` "
        f"is the guard's SQL as a race file for the explorer, with at most {MAX_SESSIONS} writers.",
        "json",
        default="json",
    )
