"""Two ways to restore a temporary database's initial state: undo its rows, or copy a snapshot."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

from writeskew.postgres import RestoreError
from writeskew.postgres.change_log import ChangeLog, TableChange
from writeskew.postgres.connection import QueryError
from writeskew.postgres.fingerprints import compute_catalog_fingerprint, compute_row_fingerprint
from writeskew.postgres.foreign_tables import reject_foreign_writes
from writeskew.postgres.table_undo import Replacement, TableUndo, UndoStatement
from writeskew.postgres.temporary_database import TemporaryDatabase
from writeskew.postgres.toggles import (
    Toggle,
    list_event_trigger_toggles,
    list_row_security_toggles,
    open_transaction,
)

__all__ = ["RestoreError", "Restorer", "TemplateRestorer", "UndoLogRestorer"]

_MAX_DISPLACEMENTS = 2
"""How many restores may move further rows of a large table. Sessions that change new rows in every
execution take whichever rows come first, and so no longer see the rows that they should."""

_CATALOG_ROWS_PER_RESTORE = 500
"""A larger catalog is checked less often, so the average cost of a restore stays the same."""
_RESTORES_PER_LOG_TRUNCATION = 100

# A CHECK constraint's function may call another by its bare name, so every schema is on the path.
# With row_security off, a policy that would hide rows is an error.
_SESSION_SETTINGS = """
SELECT set_config('search_path', concat_ws(', ', 'pg_catalog', string_agg(
    quote_ident(nspname), ', ' ORDER BY array_position(current_schemas(false), nspname), oid
)), false)
FROM pg_catalog.pg_namespace WHERE nspname !~ '^(pg_|information_schema$|writeskew$)';
SET row_security = off; SET statement_timeout = 0; SET lock_timeout = 0;
SET default_transaction_isolation = 'read committed';
SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
SET jit = off; SET max_parallel_workers_per_gather = 0
"""


class Restorer(Protocol):
    undoes_only_rows: bool
    own_relations: frozenset[int]
    """The oids of the relations that it has added to the database."""

    def restore(self, *, may_have_ddl: bool = True) -> None:
        """Restore the initial state, or raise RestoreError. No transaction may be open.

        Sessions keep their own state, such as temporary tables and cached sequence values. Unless
        `may_have_ddl`, the check of the catalog is left to `verify`.
        """

    def verify(self) -> None:
        """Restore, and compare all rows and the catalog with the initial state.

        Raise RestoreError if they differ. Call this once, before reporting any verdict.
        """

    def enable_full_reload(self) -> None:
        """Preserve the row order of large tables too. Call this only in the initial state."""

    def read_changes(self) -> dict[int, TableChange]:
        """Return the known changes that were committed since the last `restore`, by table oid."""

    def read_state_key(self) -> Hashable | None:
        """Return a key for the committed rows and the sequences, or None if they are unknown."""


class TemplateRestorer:
    """Copies the whole database, which is slow, and correct whatever has been changed."""

    undoes_only_rows = False
    own_relations: frozenset[int] = frozenset()

    def __init__(self, database: TemporaryDatabase) -> None:
        self._database = database
        connection = database.connect()
        reject_foreign_writes(connection)
        database.disconnect(connection)
        database.save_snapshot()

    def restore(self, *, may_have_ddl: bool = True) -> None:
        self._database.restore_snapshot()

    def verify(self) -> None:
        self.restore()

    def enable_full_reload(self) -> None:
        """Do nothing, because a copy has the same row order."""

    def read_changes(self) -> dict[int, TableChange]:
        return {}

    def read_state_key(self) -> None:
        return None


class UndoLogRestorer:
    """Undoes the rows in the change log, and verifies that nothing else has changed."""

    undoes_only_rows = True

    def __init__(self, database: TemporaryDatabase) -> None:
        self._database = database
        self._connection = connection = database.connect()
        self._tables: dict[int, TableUndo] = {}
        """The tables that any execution has changed, by oid."""
        self._statement = UndoStatement(connection, [])
        self._must_reload = False
        self._restore_count = 0
        with _convert_errors("Changes to the tables cannot be logged."):
            connection.run(_SESSION_SETTINGS)
            if database.is_superuser:
                connection.run("SET session_replication_role = replica")
            self._event_triggers = list_event_trigger_toggles(connection)
            self._row_security = list_row_security_toggles(connection)
            with self._open_transaction(self._row_security):
                self._log = ChangeLog(connection)
                reject_foreign_writes(connection)
                self._row_fingerprint = compute_row_fingerprint(connection)
            self._catalog_fingerprint = compute_catalog_fingerprint(connection)
        self.own_relations = frozenset([self._log.oid])

    def close(self) -> None:
        with self._open_transaction([]):
            self._log.remove()
        self._database.disconnect(self._connection)

    def restore(self, *, may_have_ddl: bool = True) -> None:
        self._restore_count += 1
        interval = 1 + self._catalog_fingerprint.row_count // _CATALOG_ROWS_PER_RESTORE
        with _convert_errors("The initial rows cannot be restored."):
            changes = self._log.read_changes()
            self._undo(changes)
            if may_have_ddl and (self._restore_count - 1) % interval == 0:
                self._catalog_fingerprint.check()
            if self._restore_count % _RESTORES_PER_LOG_TRUNCATION == 0:
                self._log.discard_dead_entries()
        self._connection.take_notices()
        for table in (self._tables[oid] for oid in changes):
            if table.displacement_count > _MAX_DISPLACEMENTS:
                raise RestoreError(
                    f"Each order changes other rows of {table.name}, which is too large to be kept "
                    "in order. Choose the rows with an ORDER BY that has no ties."
                )

    def verify(self) -> None:
        self.restore(may_have_ddl=False)
        with _convert_errors("The initial state cannot be verified."):
            self._catalog_fingerprint.check()
            with self._open_transaction(self._row_security):
                self._row_fingerprint.check()

    def enable_full_reload(self) -> None:
        self._must_reload = True
        large_tables = {oid: table for oid, table in self._tables.items() if not table.is_reloaded}
        no_change = TableChange([], [])
        with _convert_errors("The initial row order cannot be restored."):
            for table in large_tables.values():
                with self._disable_triggers_and_rules():
                    table.choose_strategy(no_change, must_reload=True)
            self._undo(dict.fromkeys(large_tables, no_change))

    def read_changes(self) -> dict[int, TableChange]:
        return self._log.read_changes()

    def read_state_key(self) -> Hashable:
        tables = tuple(
            (
                oid,
                tuple(sorted(row.content for row in removed)),
                tuple(row.content for row in added),
            )
            for oid, (removed, added) in self.read_changes().items()
        )
        return tables, self._log.read_sequence_states()

    def _undo(self, changes: dict[int, TableChange]) -> None:
        """Undo `changes` in one transaction, and compact the tables that need it."""
        self._add_tables(changes)
        replacements = {
            self._tables[oid]: self._tables[oid].plan_undo(changes[oid]) for oid in changes
        }
        # The server reuses the space of dead rows only on a nearly full page. Compaction
        # invalidates the sessions' plans, so the tables that will soon need it are included.
        fill = {table: table.estimate_page_fill(replacements[table]) for table in replacements}
        needs_compaction = any(fraction > 0.5 for fraction in fill.values())
        compacted = [table for table in fill if needs_compaction and fill[table] > 0.25]
        if compacted and not self._database.is_superuser:
            self._replace_with_truncate(compacted, replacements)
            return
        self._replace_rows(replacements)
        if compacted:
            self._reload_with_vacuum(compacted)

    def _add_tables(self, changes: dict[int, TableChange]) -> None:
        new_oids = sorted(changes.keys() - self._tables.keys())
        if new_oids:
            self._tables |= {oid: TableUndo(self._connection, oid) for oid in new_oids}
            self._statement = UndoStatement(self._connection, list(self._tables.values()))
            with self._disable_triggers_and_rules():
                for oid in new_oids:
                    self._tables[oid].choose_strategy(changes[oid], self._must_reload)

    def _replace_rows(self, replacements: dict[TableUndo, Replacement]) -> None:
        with self._disable_triggers_and_rules():
            self._statement.execute(replacements)

    def _replace_with_truncate(
        self, tables: list[TableUndo], replacements: dict[TableUndo, Replacement]
    ) -> None:
        insertions = {table: Replacement([], table.initial_rows) for table in tables}
        with self._disable_triggers_and_rules(truncated_tables=tables):
            self._connection.run(f"TRUNCATE {', '.join(f'ONLY {t.name}' for t in tables)}")
            self._statement.execute(replacements | insertions)
            self._connection.run(";".join(f"ANALYZE {t.name}" for t in tables if t.is_analyzed))

    def _reload_with_vacuum(self, tables: list[TableUndo]) -> None:
        """Compact `tables` without dropping foreign keys, as TRUNCATE would require.

        VACUUM cannot be part of a transaction, so this follows a restore that has just succeeded
        in inserting the same rows.
        """
        self._replace_rows({table: Replacement(table.current_rows, []) for table in tables})
        self._connection.run(f"VACUUM {', '.join(table.name for table in tables)}")
        self._connection.run(";".join(table.statistics_sql for table in tables))
        self._replace_rows({table: Replacement([], table.initial_rows) for table in tables})

    def _disable_triggers_and_rules(
        self, truncated_tables: Sequence[TableUndo] = ()
    ) -> AbstractContextManager[None]:
        """Open a transaction, unless the undo statement needs no toggle and is atomic by itself."""
        toggles = [
            toggle
            for table in self._tables.values()
            for toggle in table.toggles
            if table in truncated_tables or not toggle.is_only_for_truncate
        ]
        return self._open_transaction(toggles) if toggles or truncated_tables else nullcontext()

    def _open_transaction(self, toggles: list[Toggle]) -> AbstractContextManager[None]:
        return open_transaction(self._connection, [*self._event_triggers, *toggles])


@contextmanager
def _convert_errors(message: str) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        raise RestoreError(f"{message} {error}") from None
