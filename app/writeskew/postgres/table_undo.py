"""Restore the rows of several tables in one statement.

The physical order of rows decides the order in which a scan locks them, and a table's size decides
the plans. So a small table is reloaded whole, in its initial order, and is compacted before the
server would reuse the space of its dead rows. In a large table only the changed rows are inserted
again: after all others, in their initial order among themselves.
"""

from collections.abc import Mapping
from typing import NamedTuple

from writeskew.postgres.change_log import (
    CLEAR_LOG,
    REWIND_SEQUENCES,
    SCHEMA,
    RowVersion,
    TableChange,
)
from writeskew.postgres.connection import Connection, format_array
from writeskew.postgres.toggles import list_table_toggles

SMALL_TABLE_ROWS = 1_000

_PAGE_BYTES = 8192
_ROW_OVERHEAD_BYTES = 48
"""A row's header and line pointer, and a margin for numbers that are larger than their text."""

# A trigger sees null in a virtual generated column, so the rows that are read here must have null.
_TABLE_QUERY = """
SELECT $1::regclass, (SELECT reltuples >= 0 FROM pg_class WHERE oid = $1::regclass),
    string_agg(quote_ident(attname), ', ' ORDER BY attnum) FILTER (WHERE attgenerated = ''),
    string_agg(CASE attgenerated WHEN 'v' THEN 'NULL' ELSE quote_ident(attname) END, ', '
               ORDER BY attnum)
FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
"""

_STATISTICS_QUERY = """
SELECT string_agg(format(
    'UPDATE pg_class SET relpages = %s, reltuples = %s, relallvisible = %s WHERE oid = %s',
    relpages, reltuples, relallvisible, oid), ';')
FROM pg_class
WHERE oid = $1::regclass OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = $1::regclass)
"""


class Replacement(NamedTuple):
    """The row versions to delete from a table, and then those to insert."""

    deleted: list[RowVersion]
    inserted: list[RowVersion]


class TableUndo:
    """Tracks where the initial rows of the table `oid` are, as restores move them."""

    def __init__(self, connection: Connection, oid: int) -> None:
        self._connection = connection
        self._oid = oid
        ((name, is_analyzed, columns, values),) = connection.execute_prepared(
            _TABLE_QUERY, str(oid)
        )
        ((statistics_sql,),) = connection.execute_prepared(_STATISTICS_QUERY, str(oid))
        self.name = str(name)
        self.is_analyzed = is_analyzed == "t"
        self.statistics_sql = str(statistics_sql)
        """Restores the planner's figures, which VACUUM changes. It needs a superuser."""
        self.toggles = list_table_toggles(connection, oid)
        self._columns = columns
        self._content_sql = f"concat(ROW({values or ''}))"

        self.is_reloaded = False
        """Whether each restore inserts all of its rows again."""
        self.displacement_count = 0
        """How many restores have moved further rows from their initial positions."""
        self.initial_rows: list[RowVersion] = []
        """The rows that each restore inserts, at their initial positions."""
        self.current_rows: list[RowVersion] = []
        """The same rows, at the positions that the latest restore gave them."""

    def choose_strategy(self, change: TableChange, must_reload: bool) -> None:
        """Decide whether to reload the table whole. `change` has not been undone yet."""
        removed, added = change
        limit = "ALL" if must_reload else SMALL_TABLE_ROWS + len(added) + 1
        query = f"SELECT ctid, {self._content_sql} FROM ONLY {self.name} LIMIT {limit}"
        rows = {RowVersion.parse(*row) for row in self._connection.run(query)}
        unmoved = rows.difference(added, self.current_rows).union(removed)
        self.is_reloaded = must_reload or len(unmoved) <= SMALL_TABLE_ROWS
        if self.is_reloaded:
            self._track_rows(unmoved)

    def plan_undo(self, change: TableChange) -> Replacement:
        removed = set(change.removed)
        displaced = removed.difference(self.current_rows)
        self.displacement_count += bool(displaced)
        self._track_rows(displaced)
        remaining = [version for version in self.current_rows if version not in removed]
        return Replacement([*remaining, *change.added], self.initial_rows)

    def estimate_page_fill(self, replacement: Replacement) -> float:
        """Return how many pages a reloaded table's live and dead rows take before `replacement`."""
        versions = [*self.current_rows, *replacement.deleted]
        if not (self.is_reloaded and versions):
            return 0
        row_bytes = max(len(version.content) for version in versions) + _ROW_OVERHEAD_BYTES
        last = max(versions)
        return last.page + last.slot * row_bytes / _PAGE_BYTES

    def format_replacement(self, index: int) -> tuple[str, str]:
        """Return the CTEs and the result row of a Replacement, whose parameters `index` numbers."""
        ctids, contents = f"${2 * index + 1}::tid[]", f"${2 * index + 2}::text[]"
        # Besides checking the count, this makes the DELETE finish before the INSERT begins.
        is_deleted = f"(SELECT count(*) FROM deleted_{index}) = cardinality({ctids})"
        target = f"{self.name} ({self._columns})" if self._columns else self.name
        ctes = f"""
            deleted_{index} AS (
                DELETE FROM ONLY {self.name} WHERE ctid = ANY ({ctids}) RETURNING 1),
            inserted_{index} AS (
                INSERT INTO {target} OVERRIDING SYSTEM VALUE
                SELECT {self._columns or ""} FROM unnest({contents}::{self.name}[])
                WHERE {is_deleted}
                RETURNING ctid AS row_ctid, {self._content_sql} AS content)"""
        is_restored = f"{is_deleted} AND coalesce(array_agg(content), '{{}}') = {contents}"
        result = f"""
            SELECT concat({SCHEMA}.assert_restored({is_restored}, {self._oid}),
                          string_agg(row_ctid::text, ' ')) FROM inserted_{index}"""
        return ctes, result

    def _track_rows(self, versions: set[RowVersion]) -> None:
        if versions:
            self.initial_rows = sorted([*self.initial_rows, *versions])
            self.current_rows = [*self.current_rows, *versions]


class UndoStatement:
    """One prepared statement for all of `tables`, so that any set of changes reuses its plan."""

    def __init__(self, connection: Connection, tables: list[TableUndo]) -> None:
        self._connection = connection
        self._tables = tables
        parts = [table.format_replacement(index) for index, table in enumerate(tables)]
        ctes = ",".join([f"cleared_log AS ({CLEAR_LOG})", *(ctes for ctes, _ in parts)])
        results = [*(result for _, result in parts), REWIND_SEQUENCES]
        self._sql = f"WITH {ctes} SELECT {', '.join(f'({result})' for result in results)}"

    def execute(self, replacements: Mapping[TableUndo, Replacement]) -> None:
        """Apply and verify `replacements`, clear the change log, and rewind the sequences."""
        parameters: list[str] = []
        for table in self._tables:
            deleted, inserted = replacements.get(table, ((), ()))
            parameters.append(format_array(version.ctid for version in deleted))
            parameters.append(format_array(version.content for version in inserted))
        ((*results, _),) = self._connection.execute_prepared(self._sql, *parameters)
        for table, ctids in zip(self._tables, results, strict=True):
            if table in replacements:
                pairs = zip(str(ctids).split(), replacements[table].inserted, strict=True)
                table.current_rows = [RowVersion.parse(ctid, row.content) for ctid, row in pairs]
