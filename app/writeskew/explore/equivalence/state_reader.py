"""Reads what an execution has changed in the database."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from writeskew.errors import Mistake
from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.definitions import Relation
from writeskew.explore.equivalence.final_state import FinalState, SessionResult, TableRow
from writeskew.postgres.change_log import USER_RELATIONS
from writeskew.postgres.connection import Connection, format_array
from writeskew.postgres.restore import Restorer
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import Row

ALL_COLUMNS = "*"
_INTERNAL_COLUMNS = {("writeskew.effects", "id"), ("writeskew.effects", "session")}
_KEY_OFFSET = 1009
"""A prime, so that a remainder of a key changes with it."""

_COLUMN_NAMES = """to_json(ARRAY(SELECT attname FROM pg_attribute
WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))"""
_TABLES = f"""
SELECT oid, oid::regclass, {_COLUMN_NAMES} {USER_RELATIONS}
AND relkind IN ('r', 'm') AND relispopulated AND has_table_privilege(oid, 'SELECT')
"""
_SEQUENCES = f"""
SELECT oid, oid::regclass, seqincrement, seqmin, seqmax FROM pg_sequence
JOIN (SELECT oid {USER_RELATIONS} AND relnamespace <> 'writeskew'::regnamespace) s ON oid = seqrelid
WHERE has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'UPDATE')
"""
_LAST_VALUES = """
SELECT extract(epoch FROM clock_timestamp()), to_json(ARRAY(
    SELECT (SELECT pg_sequence_last_value(seqrelid) FROM pg_sequence WHERE seqrelid = oid)
    FROM unnest($1::oid[]) oid))
"""
_FIELD = re.compile(r'[(,](?:"((?:[^"]|"")*+)"|([^,)]+))?')
_ESCAPE = re.compile(r'(["\\])\1')


class _StoredRow(NamedTuple):
    table: str
    columns: tuple[str, ...]
    content: str


def get_table_name(relation: Relation) -> str:
    return relation.name if relation.schema == "public" else f"{relation.schema}.{relation.name}"


def resolve_ignored_columns(catalog: Catalog, names: Sequence[str]) -> set[tuple[str, str]]:
    """Return the table and column of each of `names`. Raise Mistake for an unknown one."""
    columns = set()
    for name in names:
        qualified_table, _, column = name.rpartition(".")
        schema, _, table = qualified_table.rpartition(".")
        relations = [r for r in catalog.find_relations(table, schema or None) if r.kind in "r?"]
        matches = [each for each in relations if column in (*each.columns, ALL_COLUMNS)]
        if not matches:
            cause = "Write table.column or table.*, for a table of this database."
            if relations:
                cause = f"The columns of {table} are {', '.join(relations[0].columns)}."
            raise Mistake(SourceLocation("ignore"), f"There is no column {name!r}. {cause}")
        columns |= {(get_table_name(each), column) for each in matches}
    return columns


class StateReader:
    """Create it while the database is in its initial state."""

    def __init__(
        self,
        connection: Connection,
        restorer: Restorer,
        catalog: Catalog,
        ignored_columns: set[tuple[str, str]],
    ) -> None:
        self._connection = connection
        self._restorer = restorer
        self._catalog = catalog
        self._ignored = ignored_columns | _INTERNAL_COLUMNS
        self.ignored_relations = {
            oid
            for oid, relation in catalog.relations.items()
            if (get_table_name(relation), ALL_COLUMNS) in ignored_columns
        }
        self._get_columns = cache(self._read_columns)
        self._initial_rows = Counter(() if restorer.undoes_only_rows else self._iter_all_rows())
        self._sequences = self._read_sequences()
        self._offsets: dict[int, int] = {}
        self._start_time, _ = self._read_last_values()
        self._previous_time = self._start_time

    def start_execution(self) -> None:
        """Take note that no session has run since the last `read_state`, except in this one."""
        self._start_time, self._offsets = self._previous_time, {}

    def shift_sequences(self, drawn_keys: Mapping[int, range]) -> None:
        """Move each sequence of `drawn_keys` to a range of its own, where its keys stand out."""
        distance = max(map(len, drawn_keys.values()), default=0) // _KEY_OFFSET + 1
        for index, (oid, keys) in enumerate(drawn_keys.items(), 1):
            name, available = self._sequences[oid]
            offset = index * distance * _KEY_OFFSET * keys.step
            if keys.stop + offset in available:
                self._offsets[oid] = offset
                self._connection.run(
                    f"SELECT setval({oid}, last_value + {offset}, is_called) FROM {name}"
                )

    def read_state(self, sessions: Sequence[SessionResult], stall_seconds: float) -> FinalState:
        self._previous_time, last_values = self._read_last_values()
        drawn_keys = {}
        for (oid, (_, available)), last in zip(self._sequences.items(), last_values, strict=True):
            first = available.start + self._offsets.get(oid, 0)
            if last is not None and (keys := range(first, last + available.step, available.step)):
                drawn_keys[oid] = keys
        balances = {row: balance for row, balance in self._read_balances().items() if balance}
        end_time = self._previous_time + stall_seconds
        return FinalState(balances, sessions, drawn_keys, self._start_time, end_time)

    def _read_balances(self) -> Counter[TableRow]:
        if self._restorer.undoes_only_rows:
            stored = self._read_change_log()
        else:
            stored = Counter(self._iter_all_rows())
            stored.subtract(self._initial_rows)
        balances: Counter[TableRow] = Counter()
        for row, balance in stored.items():
            if balance and (row.table, ALL_COLUMNS) not in self._ignored:
                balances[self._parse_row(*row)] += balance
        return balances

    def _read_change_log(self) -> Counter[_StoredRow]:
        stored: Counter[_StoredRow] = Counter()
        for oid, (removed, added) in self._restorer.read_changes().items():
            table, columns = get_table_name(self._catalog.relations[oid]), self._get_columns(oid)
            stored.update(_StoredRow(table, columns, each.content) for each in added)
            stored.subtract(_StoredRow(table, columns, each.content) for each in removed)
        return stored

    def _iter_all_rows(self) -> Iterator[_StoredRow]:
        """Read whole tables, as a copied database has no change log and may gain tables."""
        for oid, name, column_names in self._connection.run(_TABLES):
            relation = self._catalog.relations.get(int(str(oid)))
            table = get_table_name(relation) if relation else str(name)
            columns = tuple(json.loads(str(column_names)))
            # With row_security off, a policy that would hide rows is an error.
            query = f"SET LOCAL row_security = off; SELECT concat(t.*) FROM ONLY {name} t"
            for (content,) in self._connection.run(query):
                yield _StoredRow(table, columns, str(content))

    def _parse_row(self, table: str, columns: Sequence[str], content: str) -> TableRow:
        cells = {
            column: value
            for column, value in zip(columns, _parse_record(content), strict=False)
            if (table, column) not in self._ignored
        }
        return TableRow(table, tuple(cells), tuple(cells.values()))

    def _read_columns(self, oid: int) -> tuple[str, ...]:
        """Ask the server, as a partition may have its columns in another order than its root."""
        ((names,),) = self._connection.run(
            f"SELECT {_COLUMN_NAMES} FROM pg_class WHERE oid = {oid}"
        )
        return tuple(json.loads(str(names)))

    def _read_sequences(self) -> dict[int, tuple[str, range]]:
        """Return the name of each sequence and the values that it has yet to give out, by oid."""
        definitions = self._connection.run(_SEQUENCES)
        queries = (
            f"(SELECT last_value::numeric + is_called::int * {increment} FROM {name})"
            for _, name, increment, _, _ in definitions
        )
        ((first_values,),) = self._connection.run(
            f"SELECT to_json(ARRAY[{', '.join(queries)}]::numeric[])"
        )
        sequences = {}
        for (oid, name, *numbers), first in zip(
            definitions, json.loads(str(first_values)), strict=True
        ):
            increment, minimum, maximum = (int(str(each)) for each in numbers)
            limit = maximum if increment > 0 else minimum
            sequences[int(str(oid))] = str(name), range(first, limit, increment)
        return sequences

    def _read_last_values(self) -> tuple[float, list[int | None]]:
        oids = format_array(self._sequences)
        ((now, last_values),) = self._connection.execute_prepared(_LAST_VALUES, oids)
        return float(str(now)), json.loads(str(last_values))


def _parse_record(content: str) -> Row:
    """Parse the text form of a row, such as `(1,"a b",)`."""
    fields = (match.groups() for match in _FIELD.finditer(content))
    return tuple(
        unquoted if quoted is None else _ESCAPE.sub(r"\1", quoted) for quoted, unquoted in fields
    )
