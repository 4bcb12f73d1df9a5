"""The locks that one operation on one table takes: on its rows, its keys and its parents' rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from writeskew.explore.dependence.definitions import ForeignKey, Relation, UniqueKey
from writeskew.explore.dependence.rows import NULL, Lock, RowSet, project_rows
from writeskew.explore.instrumentation.notices import PauseKind, PauseNotice
from writeskew.sql.query_analysis import LockMode, Operation, TableReference


@dataclass(frozen=True, eq=False)
class TableOperation:
    relation: Relation
    reference: TableReference
    rows: RowSet
    """Those that its conditions select, or that it inserts."""

    @property
    def assigned_columns(self) -> Collection[str]:
        """The columns that may change in an existing row."""
        columns, assigned = self.relation.columns, self.reference.assigned_columns
        if not assigned or "*" in assigned:
            return assigned and columns
        generated = (name for name, column in columns.items() if column.is_generated)
        return {*assigned, *generated, *self.relation.trigger_assigned_columns}

    @property
    def non_arbiter_keys(self) -> list[UniqueKey]:
        """The unique keys whose violation its ON CONFLICT clause does not handle."""
        arbiter = self.reference.conflict_columns
        keys = [key for key in self.relation.unique_keys if not key.is_deferrable]
        if arbiter is None or len(keys) < 2:
            return []
        unique_keys = (key for key in keys if not key.is_exclusion)
        named = [key for key in unique_keys if arbiter and set(key.columns) == arbiter - {""}]
        # Columns do not tell which of several expressions or predicates it names. ON CONSTRAINT
        # has no columns. Any key may then be the other one.
        if len({(key.expressions, key.predicate) for key in named if not key.is_total}) > 1:
            return keys
        return [key for key in keys if key not in named]

    @property
    def trigger_events(self) -> set[Operation]:
        if not self.reference.assigned_columns:
            return {self.reference.operation} - {Operation.SELECT}
        # A row that moves to another partition is deleted and inserted.
        moves = (Operation.DELETE, Operation.INSERT) * (len(self.relation.member_oids) > 1)
        return {self.reference.operation, Operation.UPDATE, *moves}

    @property
    def has_before_trigger(self) -> bool:
        return self.relation.has_before_trigger(self.trigger_events)

    @property
    def pauses_before_lock(self) -> bool:
        """The pause for a row comes before that row is locked."""
        kind = self.reference.operation
        return kind is Operation.INSERT or (
            kind is Operation.UPDATE and not self.has_before_trigger
        )

    @property
    def closes_foreign_key_cycle(self) -> bool:
        """It changes a key, and then locks a parent whose table refers back to its own."""
        relation, assigned = self.relation, set(self.assigned_columns)
        children = {key.child for key in relation.referenced_by}
        return any(assigned & {*key.columns} for key in relation.unique_keys) and any(
            key.parent in children and assigned & {*key.child_columns}
            for key in relation.foreign_keys
        )

    def find_row(self, pause: PauseNotice) -> RowSet | None:
        """Return the row that `pause` names, if it may be one of this operation's."""
        names, row = self.reference.output_columns, pause.row
        if self.reference.lock_mode is None:
            is_own = pause.relation_oid in self.relation.member_oids
            return (
                self.relation.to_row_set(row)
                if is_own and pause.kind is not PauseKind.SNAPSHOT
                else None
            )
        if names is None or pause.kind is not PauseKind.AFTER_ROW_LOCK or pause.relation_oid:
            return None
        columns = {
            names.get(name, name): row[name] for name in row if name in names or [*names] == ["*"]
        }
        return self.relation.to_row_set(columns)

    def iter_locks(self, rows: RowSet) -> Iterator[Lock]:
        """Yield every lock that it may take or wait for, on the existing or new `rows`."""
        relation, reference = self.relation, self.reference
        if reference.lock_mode is LockMode.KEY_SHARE and not reference.is_referential:
            # Other sessions can change every other column while this lock is held.
            columns = (c for key in relation.unique_keys if key.is_total for c in key.columns)
            yield Lock(relation.oid, LockMode.KEY_SHARE, project_rows(rows, columns))
        elif reference.lock_mode is not None:
            yield Lock(relation.oid, reference.lock_mode, rows)
        elif reference.operation is Operation.DELETE:
            yield from iter_row_change_locks(relation, rows, None)
        elif reference.operation is Operation.UPDATE:
            yield from self._iter_update_locks(rows)
        else:
            yield from iter_row_change_locks(relation, None, rows)
            for key in relation.unique_keys if reference.assigned_columns else ():
                if not reference.conflict_columns or reference.conflict_columns >= set(key.columns):
                    yield from self._iter_upsert_locks(project_rows(rows, key.columns))

    def iter_parent_locks(self) -> Iterator[Lock]:
        """Yield the locks that its foreign keys take when the statement ends, for all its rows."""
        is_insert = self.reference.operation is Operation.INSERT
        for key in self.relation.foreign_keys:
            if any(column in self.assigned_columns for column in key.child_columns):
                yield create_parent_lock(key, {})
            elif is_insert:
                yield create_parent_lock(key, self.rows)

    def _iter_upsert_locks(self, rows: RowSet) -> Iterator[Lock]:
        """Yield those of DO UPDATE, without the unique keys that it leaves unchanged.

        Only a row that is really updated holds these, and its notice names them. That notice
        follows the write at once, unless an index can make the update wait.
        """
        locks = [*self._iter_update_locks(rows)]
        key_modes = {lock.mode for lock in locks if isinstance(lock.resource, tuple)}
        may_wait = LockMode.UPDATE in key_modes or self.relation.has_deferrable_constraint
        return (lock for lock in locks if may_wait or not isinstance(lock.resource, tuple))

    def _iter_update_locks(self, rows: RowSet) -> Iterator[Lock]:
        assigned = self.assigned_columns
        unchanged = {column: values for column, values in rows.items() if column not in assigned}
        return iter_row_change_locks(self.relation, unchanged, unchanged, assigned)


def iter_row_change_locks(
    relation: Relation, old: RowSet | None, new: RowSet | None, changed: Collection[str] = ()
) -> Iterator[Lock]:
    """Yield the locks of an insert (no `old`), a delete (no `new`) or an update of `changed`."""
    is_update = old is not None and new is not None
    versions = [rows for rows in (old, new) if rows is not None]
    keys = relation.unique_keys
    changed_keys = [
        key for key in keys if not is_update or any(each in changed for each in key.indexed_columns)
    ]
    if old is not None:
        mode = LockMode.UPDATE if changed_keys or not is_update else LockMode.NO_KEY_UPDATE
        yield from (Lock(relation.oid, mode, rows) for rows in versions)
    for key in keys:
        # An insert waits for whoever is updating a row with its key, even in other columns.
        mode = LockMode.UPDATE if key in changed_keys or not key.is_total else LockMode.KEY_SHARE
        for rows in versions:
            if not _has_distinct_null(key, rows):
                yield Lock((relation.oid, key.columns), mode, project_rows(rows, key.columns))
    # Even an unchanged key is checked again, if the transaction has written the row before.
    if new is not None:
        yield from (create_parent_lock(each, new) for each in relation.foreign_keys)


def create_parent_lock(foreign_key: ForeignKey, child_rows: RowSet) -> Lock:
    """Return the lock that the check of `foreign_key` takes for `child_rows`."""
    pairs = zip(foreign_key.child_columns, foreign_key.parent_columns, strict=True)
    rows = {parent: child_rows[child] for child, parent in pairs if child_rows.get(child)}
    return Lock(foreign_key.parent, LockMode.KEY_SHARE, rows)


def _has_distinct_null(key: UniqueKey, rows: RowSet) -> bool:
    return key.are_nulls_distinct and any(
        rows.get(column) == frozenset([NULL]) for column in key.columns
    )
