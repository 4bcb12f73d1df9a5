"""A stretch of one statement between two pauses, and the rows that it read, locked and changed.

The profile says what the statement may touch. The notices of the instrumentation narrow that to the
rows that it did touch, wherever they are certain to name them all.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.definitions import Relation
from writeskew.explore.dependence.profile import Feature, StatementProfile
from writeskew.explore.dependence.rows import (
    Lock,
    Read,
    RowSet,
    create_advisory_lock,
    may_overlap,
    project_rows,
)
from writeskew.explore.dependence.table_locks import (
    TableOperation,
    iter_row_change_locks,
)
from writeskew.explore.instrumentation.notices import (
    ROW_SQLSTATE,
    PauseKind,
    PauseNotice,
    RowNotice,
    parse_notice,
)
from writeskew.sql.query_analysis import LockMode, Operation

MAX_TRACKED_ROWS = 200
"""A segment that changes more is taken to change every row of its tables."""
_AFTER_STATEMENT = (PauseKind.BEFORE_RETURN, PauseKind.BEFORE_RAISE)


class RowChange(NamedTuple):
    relation: Relation
    old: RowSet | None
    new: RowSet | None

    def iter_locks(self, operations: Sequence[TableOperation]) -> Iterator[Lock]:
        """Yield its locks. An unreported column has changed if one of `operations` assigns it."""
        old, new = self.old or {}, self.new or {}
        own = [each for each in operations if each.relation is self.relation]
        changed = [
            name
            for name in self.relation.columns
            if (
                old[name] != new[name]
                if name in old and name in new
                else not own or any(name in each.assigned_columns for each in own)
            )
        ]
        return iter_row_change_locks(self.relation, self.old, self.new, changed)


@dataclass(eq=False)
class Segment:
    catalog: Catalog
    statement: StatementProfile
    part: StatementProfile
    """`statement`, or the statement of a routine that was running."""
    starts_part: bool
    pauses: list[PauseNotice] = field(default_factory=list)
    """The one at which it began, and those that it ran through."""
    end_pause: PauseNotice | None = None
    row_messages: list[str] = field(default_factory=list)
    is_interrupted: bool = False
    """It waited or failed, perhaps at a row that no notice names."""
    held_lock_count: int = 0
    """Of its transaction's `key_locks` before its step, if it is the first segment of that."""
    follows_write: bool = False
    """An earlier segment of this run of `part` may have written a row."""
    awaited_row: RowSet | None = None
    traced_select: TableOperation | None = None
    """The part's one locking SELECT, once its first pause has shown that it reports its rows."""
    callers: tuple[StatementProfile, ...] = ()
    """The parts that have started and call routines, so may go on when one returns."""
    finished_callers: frozenset[StatementProfile] = frozenset()
    """Those of `callers` that have only their AFTER triggers and foreign keys left to run."""
    finished_operations: frozenset[TableOperation] = frozenset()
    """Those that have locked their last row in an earlier segment."""
    missed_commits: Sequence[Sequence[Segment]] = ()
    """Those of each transaction that has committed since the snapshot of its statement."""

    @cached_property
    def parts(self) -> Sequence[StatementProfile]:
        return [*dict.fromkeys([self.part, *self.callers])]

    @property
    def only_takes_snapshot(self) -> bool:
        is_before_first_row = self.end_pause and self.end_pause.kind is PauseKind.SNAPSHOT
        is_empty = not (self.pauses or self.row_messages or self.is_interrupted)
        return bool(is_before_first_row or self.part.cursor_name) and self.starts_part and is_empty

    @property
    def starts_transaction(self) -> bool:
        """A procedure may begin a transaction in it, and do no more."""
        is_empty = self.part is self.statement or not self.part.has_accesses
        return is_empty and Feature.ENDS_TRANSACTION in self.statement.features

    @property
    def may_have_written(self) -> bool:
        return self.follows_write or self.is_interrupted or bool(self.row_messages)

    @property
    def has_caller_accesses(self) -> bool:
        """A caller of `part` may read or lock rows in it too."""
        callers = [each for each in self.parts if each is not self.part]
        return any(read not in self.part.reads for read in self.reads) or any(
            (each.advisory_locks and each not in self.finished_callers)
            or any(self._iter_row_locks(each))
            for each in callers
        )

    @property
    def drawing_parts(self) -> Sequence[StatementProfile]:
        """Those of `parts` that may have drawn a value from a source."""
        is_idle = self.only_takes_snapshot and not (
            self.part.sources or Feature.READS_STATEMENT_CLOCK in self.part.features
        )
        return [
            part
            for part in self.parts
            if not (part is self.part and is_idle)
            and (part.sources or part.single_row_target not in self.finished_operations)
            and part not in self.finished_callers
        ]

    @property
    def writes_computed_row(self) -> bool:
        """It begins when all that the one-row INSERT `part` stores has been drawn."""
        target = self.part.single_row_target
        return (
            target is not None
            and target.reference.operation is Operation.INSERT
            and not (target.reference.has_on_conflict or self.starts_part)
            and [pause.kind for pause in self.pauses[:1]] == [PauseKind.BEFORE_ROW_WRITE]
        )

    @cached_property
    def reads(self) -> list[Read]:
        finished = [operation.rows for operation in self.finished_operations]
        # A row that fails its recheck after the lock is named by no notice.
        rechecked = [
            each.rows
            for part in self.parts
            for each in part.operations
            if each.reference.is_referential or not each.pauses_before_lock
        ]
        return [
            read
            for part in self.parts
            for read in part.reads
            if not any(read.rows is rows for rows in finished)
            and (
                part not in self.finished_callers
                or any(read.rows is each.rows for each in part.operations)
            )
            and (
                (self.starts_part and part is self.part)
                or (part.calls_routine and part.has_several_snapshots)
                or any(read.rows is each for each in rechecked)
            )
        ]

    @cached_property
    def changes(self) -> list[RowChange]:
        if len(self.row_messages) > MAX_TRACKED_ROWS:
            operations = (each for part in self.statement.iter_parts() for each in part.operations)
            return [RowChange(relation, {}, {}) for relation in {op.relation for op in operations}]
        notices = (parse_notice(ROW_SQLSTATE, message) for message in self.row_messages)
        return [
            RowChange(
                relation, *(row if row is None else relation.to_row_set(row) for row in notice[1:])
            )
            for notice in notices
            if isinstance(notice, RowNotice)
            and (relation := self.catalog.relations.get(notice.relation_oid))
        ]

    @cached_property
    def written_relations(self) -> set[int]:
        if not self.is_interrupted:
            return {change.relation.oid for change in self.changes}
        operations = (operation for part in self.parts for operation in part.operations)
        return {each.relation.oid for each in operations if each.reference.lock_mode is None}

    @property
    def locks(self) -> list[Lock]:
        return self._selected_locks + (self._recheck_locks if self.missed_commits else [])

    @property
    def tried_locks(self) -> list[Lock]:
        """Those of the rows that SKIP LOCKED may have passed over. No notice names them."""
        select = self.traced_select
        if not select or select in self.finished_operations or self.only_takes_snapshot:
            return []
        return [*select.iter_locks(select.rows)] if select.reference.skips_locked_rows else []

    @cached_property
    def _recheck_locks(self) -> list[Lock]:
        """Those on the latest versions of rows, which stay locked if they no longer match."""
        return [
            lock
            for part in self.parts
            for operation in part.operations
            for rows in self._find_rechecked_rows(operation, part)
            for version in self._iter_missed_versions(operation.relation, rows)
            for lock in operation.iter_locks(version)
            if lock.resource == operation.relation.oid
        ]

    def _iter_missed_versions(self, relation: Relation, rows: RowSet) -> Iterator[RowSet]:
        """Yield each version that has replaced one of `rows` since the snapshot, or that one."""
        replaced_keys: set[Hashable] = set()
        for segment in chain.from_iterable(self.missed_commits):
            for changed, old, new in segment.changes:
                if changed is not relation or old is None or new is None:
                    continue
                if may_overlap(rows, old) or (
                    replaced_keys and relation.find_key(old) in replaced_keys
                ):
                    replaced_keys.add(relation.find_key(new))
                    yield new

    @cached_property
    def _selected_locks(self) -> list[Lock]:
        operations = [operation for part in self.parts for operation in part.operations]
        locks = [lock for change in self.changes for lock in change.iter_locks(operations)]
        for part in self.parts:
            if part not in self.finished_callers:
                locks += part.advisory_locks if part.calls_routine else self._iter_advisory_locks()
            if not (part is self.part and self.only_takes_snapshot):
                locks += self._iter_row_locks(part)
        return locks

    def iter_values(self) -> Iterator[frozenset[str]]:
        """Yield the values that identify its rows, in an order that every replay repeats."""
        row_sets = [read.rows for read in self.reads] + [lock.rows for lock in self.locks]
        row_sets += (change.new or {} for change in self.changes)
        return (values for rows in row_sets for values in rows.values())

    def find_pause_rows(self, operation: TableOperation) -> list[RowSet]:
        """Return the rows that pauses have named as about to be written, or as just locked."""
        pauses = [*self.pauses, *filter(None, [self.end_pause])]
        if operation.pauses_before_lock:
            pauses = self.pauses
        elif (
            not self.starts_part
            and self.pauses[:1]
            and self.pauses[0].kind is PauseKind.AFTER_ROW_LOCK
        ):
            pauses = pauses[1:]  # The previous segment has locked that row.
        return [row for row in map(operation.find_row, pauses) if row is not None]

    def _iter_advisory_locks(self) -> Iterator[Lock]:
        possible = self.part.advisory_locks
        unlocks_all = Feature.RELEASES_SESSION_LOCKS in self.statement.features
        if unlocks_all or not (self.pauses or self.end_pause):
            yield from possible
            return
        is_shared = all(lock.mode is LockMode.SHARE for lock in possible)
        for pause in self.pauses:
            if pause.kind is PauseKind.BEFORE_ADVISORY_LOCK:
                yield create_advisory_lock(pause.lock_key, is_shared=is_shared)

    def _iter_row_locks(self, part: StatementProfile) -> Iterator[Lock]:
        for operation in part.operations:
            if operation not in self.finished_operations:
                row_sets = self._find_locked_rows(operation, part)
                for rows in [operation.rows] if row_sets is None else row_sets:
                    yield from operation.iter_locks(rows)
            is_ended = not self.end_pause or self.end_pause.kind in _AFTER_STATEMENT
            is_last = is_ended and not self.starts_part
            # `changes` names the parents of the rows that this segment has written.
            is_named = part is self.part and not (self.follows_write or self.is_interrupted)
            if not is_named and (is_last or part.calls_routine or len(part.operations) > 1):
                yield from operation.iter_parent_locks()

    def _find_rechecked_rows(
        self, operation: TableOperation, part: StatementProfile
    ) -> list[RowSet]:
        """Return the rows that `operation` may have tried to lock, as its snapshot shows them."""
        is_insert = operation.reference.operation is Operation.INSERT
        if is_insert or operation in self.finished_operations:
            return []
        named = self._find_locked_rows(operation, part) if operation.pauses_before_lock else None
        if named is None:
            return [operation.rows]
        unassigned = operation.relation.columns.keys() - operation.assigned_columns
        return [project_rows(row, unassigned) for row in named]

    def _find_locked_rows(
        self, operation: TableOperation, part: StatementProfile
    ) -> list[RowSet] | None:
        """Return the rows that `operation` may have locked besides `changes`. None if unknown."""
        reference, rows = operation.reference, self.find_pause_rows(operation)
        is_traced = operation is self.traced_select and not self.is_interrupted
        if reference.skips_locked_rows and not is_traced:
            return None
        if self.is_interrupted:
            is_alone = len(part.operations) == len(self.parts) == 1
            if is_alone and self.awaited_row is not None and not reference.has_on_conflict:
                return [*rows, self.awaited_row]
            return rows if is_alone and rows and operation.pauses_before_lock else None
        if reference.lock_mode is not None:
            return rows if is_traced else None
        if part.calls_routine and operation.has_before_trigger:
            return None  # The trigger may pause between the lock and the pause that names the row.
        if reference.operation is Operation.UPDATE:  # A change also has the row's former values.
            return [row for row in rows if all(row != each.new for each in self.changes)]
        has_pauses = self.pauses or self.end_pause or part.calls_routine
        return rows if has_pauses or not reference.has_on_conflict else None
