"""Digests of how an execution has ended: its rows, its effects and its functions' results."""

import re
from collections.abc import Sequence

from writeskew.explore.race_file.loaded_race import LoadedRace
from writeskew.postgres.change_log import SCHEMA
from writeskew.sql.tokens import scan_tokens
from writeskew.trace.events import Event, EventKind
from writeskew.trace.statement_result import Row

_TABLES = f"""
SELECT oid::regclass, oid FROM pg_class WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', '{SCHEMA}')
AND has_table_privilege(oid, 'SELECT')
"""
# A digest for each column, one for the whole rows under the name '', and the row count under '*'.
_DIGESTS = """
SELECT key, md5(string_agg(value::text, ',' ORDER BY value::text))
FROM (SELECT to_jsonb(each_row.*) AS whole FROM {table} AS each_row) AS all_rows,
    jsonb_each(whole || jsonb_build_object('', whole))
GROUP BY key
UNION ALL SELECT '*', count(*)::text FROM {table}
"""
_RESULTS, _RESULTS_WITHOUT_KEYS = ("", "results"), ("", "results without keys")
_KEY_VALUE = re.compile(r"'([0-9]+|[-0-9a-f]{36})'")
_EFFECT_SESSION_COLUMNS = {("writeskew.effects", "session"), ("writeskew.effects", "")}

type Column = tuple[str, str]
"""The names of a table and of one of its columns."""
type Digests = dict[Column, str | None]


def read_digests(loaded: LoadedRace, events: Sequence[Event]) -> Digests:
    """Return the digests after the execution with `events`, which may have created a table."""
    connection = loaded.explorer.environment.connection
    results = _format_function_results(loaded, events)
    return {
        (str(table), str(column)): digest
        for table, _ in connection.run(_TABLES)
        for column, digest in connection.run(_DIGESTS.format(table=table))
    } | {_RESULTS: results, _RESULTS_WITHOUT_KEYS: _KEY_VALUE.sub("", results)}


def compare_digests(first: Digests, second: Digests) -> set[Column]:
    return {column for column, _ in first.items() ^ second.items()}


def find_schedule_dependent_columns(loaded: LoadedRace) -> set[Column]:
    """Return the digests that may differ between two correct schedules.

    A skipped insert uses up a generated key, and either of two copies may cause an effect.
    """
    environment = loaded.explorer.environment
    relations = environment.workload.catalog.relations
    columns: set[Column] = set()
    for table, oid in environment.connection.run(_TABLES):
        if relation := relations.get(int(str(oid))):
            names = [name for name, column in relation.columns.items() if column.is_fresh]
            names += (
                child
                for key in relation.foreign_keys
                for child, parent in zip(key.child_columns, key.parent_columns, strict=True)
                if relations[key.parent].columns[parent].is_fresh
            )
            columns |= {(str(table), name) for name in names and [*names, ""]}
    return columns | _EFFECT_SESSION_COLUMNS | ({_RESULTS} if columns else set())


def _format_function_results(loaded: LoadedRace, events: Sequence[Event]) -> str:
    """Return the rows of the statements that call a routine, in each session's last attempt."""
    catalog = loaded.explorer.environment.workload.catalog
    results: list[list[Sequence[Row]]] = [[] for _ in loaded.programs]
    for event in events:
        if event.kind in (EventKind.RETRY, EventKind.CRASH):
            results[event.actor].clear()
        elif event.result and any(
            catalog.find_routines(token.identifier) for token in scan_tokens(event.sql)
        ):
            results[event.actor].append(event.result.rows)
    names = (program.script.name for program in loaded.programs)
    return "".join(sorted(map(repr, zip(names, results, strict=True))))
