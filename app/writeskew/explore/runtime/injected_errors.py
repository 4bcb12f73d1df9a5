"""The errors that may end a wait: a deadlock, a timeout, or a race inside the write of one row.

No timer can be made to fire at a given step, so a cancel stands in for each. A block with an
exception handler converts the cancel into the real error (see sql/rewrite.py).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from writeskew.explore.dependence.definitions import UniqueKey
from writeskew.explore.dependence.profile import Feature, StatementProfile
from writeskew.explore.dependence.rows import Lock, RowSet, may_overlap, project_rows
from writeskew.explore.dependence.segment import Segment
from writeskew.explore.dependence.table_locks import TableOperation
from writeskew.explore.dependence.value_probe import may_collide
from writeskew.explore.instrumentation.gate import INJECTED_ERRORS
from writeskew.explore.instrumentation.notices import PauseKind
from writeskew.explore.runtime.running_statement import RunningStatement
from writeskew.sql.query_analysis import LockMode, Operation
from writeskew.sql.query_analyzer import find_column_names
from writeskew.sql.statement_kind import StatementKind
from writeskew.trace.events import Event
from writeskew.trace.sqlstates import (
    DEADLOCK_DETECTED,
    LOCK_NOT_AVAILABLE,
    QUERY_CANCELED,
    UNIQUE_VIOLATION,
)
from writeskew.trace.statement_result import StatementResult

_MESSAGES = {**INJECTED_ERRORS, QUERY_CANCELED: "canceling statement due to statement timeout"}
_MAY_MOVE_CHECKS = Feature.CHECKS_CONSTRAINTS | Feature.OPAQUE | Feature.ENDS_TRANSACTION
_TIMEOUT_CONDITIONS = {
    LOCK_NOT_AVAILABLE: {"lock_not_available", "object_not_in_prerequisite_state", "others"},
    QUERY_CANCELED: {"query_canceled", "operator_intervention"},
}


def create_error(sqlstate: str, constraint: str = "") -> StatementResult:
    message = _MESSAGES[sqlstate].replace("%s", constraint)
    return StatementResult(sqlstate=sqlstate, message=message, constraint=constraint)


def convert_cancel(event: Event, error: StatementResult) -> Event:
    """Return the `event` of a canceled statement as that of `error`."""
    result, sqlstate = event.result or StatementResult(), error.sqlstate
    if result.sqlstate not in (QUERY_CANCELED, sqlstate):
        message = f"A function handles the error {sqlstate}: {error.message}."
        return replace(event, message=message, timed_out=True)
    if result.sqlstate == QUERY_CANCELED:
        result = error._replace(context=result.context)
    return replace(event, result=result, timed_out=sqlstate in _TIMEOUT_CONDITIONS)


def has_handler(profile: StatementProfile, sqlstate: str) -> bool:
    """Return whether a routine that the statement can reach handles the timeout `sqlstate`."""
    conditions = {*_TIMEOUT_CONDITIONS[sqlstate], sqlstate.lower(), f"{sqlstate[:2]}000"}
    return any(condition.lower() in conditions for condition in profile.handled_conditions)


def find_insert_race(
    running: RunningStatement, blockers: Sequence[Segment], *, is_blocker_committing: bool
) -> StatementResult | None:
    """Return the error that a blocked transaction could get if it had written at the same instant.

    Two writes under an exclusion constraint or a deferrable key can each wait for the other. Two
    inserts with ON CONFLICT can both pass the check of the arbiter index, and then collide in
    another unique index. The statement `running` waits for the transactions of `blockers`.
    """
    segments = running.transaction.segments
    blocked = segments[-1]
    # Two checks that are deferred to their commits deadlock only if both commits are reached.
    earlier = (each for each in (*segments, *blockers) if each.statement is not blocked.statement)
    may_check_early = not running.transaction.is_committing or any(
        each.statement.features & _MAY_MOVE_CHECKS for each in earlier
    )
    if (
        _is_rechecking(blocked)
        and (is_blocker_committing or may_check_early)
        and _share_deferrable_key(segments, blockers)
    ):
        return create_error(DEADLOCK_DETECTED)
    for operation, row in _iter_pending_rows(running, blockers):
        relation = operation.relation
        for other_row, written_keys in _iter_written_rows(blockers, operation):
            keys = [
                key
                for key in _find_written_keys(operation)
                if key in written_keys
                and may_collide(blocked.catalog, relation, key, row, other_row)
            ]
            violated = [key for key in operation.non_arbiter_keys if key in keys]
            if len(keys) > 1 and violated:
                return create_error(UNIQUE_VIOLATION, violated[0].name)
            is_known_duplicate = any(
                key.is_total and row.keys() >= set(key.columns) for key in keys
            )
            has_exclusion = any(key.is_exclusion for key in keys)
            if has_exclusion and not (
                is_known_duplicate or _is_arbitrated(operation, row, other_row)
            ):
                return create_error(DEADLOCK_DETECTED)
    return None


def _is_arbitrated(operation: TableOperation, row: RowSet, other_row: RowSet) -> bool:
    """Return whether ON CONFLICT makes `row` wait for `other_row` before it enters an index."""
    columns = operation.reference.conflict_columns
    if not columns:  # Only without columns can it take an exclusion constraint as its arbiter.
        return operation.reference.has_on_conflict
    return may_overlap(project_rows(row, columns), other_row)


def _is_rechecking(blocked: Segment) -> bool:
    """Return whether `blocked` waits in the check of a deferrable constraint."""
    statement = blocked.statement
    return (
        statement.kind is StatementKind.COMMIT
        or Feature.CHECKS_CONSTRAINTS in statement.features
        or ((blocked.part.is_atomic or statement.is_opaque) and bool(blocked.row_messages))
    )


def _share_deferrable_key(segments: Sequence[Segment], blockers: Sequence[Segment]) -> bool:
    """Return whether `segments` and `blockers` wrote rows that may collide in a deferrable key."""
    return any(
        may_collide(blocker.catalog, relation, key, row, other.new)
        for segment in segments
        for relation, _, row in segment.changes
        for key in relation.unique_keys
        if key.is_deferrable and row is not None
        for blocker in blockers
        # A unique key is checked again only if its row has met another, as one that waited has.
        if key.is_exclusion or blocker.is_interrupted
        for other in blocker.changes
        if other.relation is relation and other.new is not None
    )


def _iter_pending_rows(
    running: RunningStatement, blockers: Sequence[Segment]
) -> Iterator[tuple[TableOperation, RowSet]]:
    """Yield each write of `running` that may be waiting in an index, with its new row."""
    blocked = running.transaction.segments[-1]
    pause = blocked.pauses[-1] if blocked.pauses else None
    is_writing = pause.kind is PauseKind.BEFORE_ROW_WRITE if pause else blocked.statement.is_atomic
    if blocked.row_messages or not is_writing:
        return
    indirect = (part for each in running.indirect_profiles for part in each.iter_parts())
    table = blocked.catalog.relations.get(pause.relation_oid) if pause else None
    for named in (each for part in (*blocked.parts, *indirect) for each in part.operations):
        is_view = named.relation.kind in "v?"
        operation = replace(named, relation=table) if table and is_view else named
        row = operation.find_row(pause) if pause else operation.rows
        if row is None or operation.reference.lock_mode is not None:
            continue
        if operation.reference.operation is Operation.INSERT:
            yield operation, row
        elif operation.reference.operation is Operation.UPDATE:
            assigned = operation.assigned_columns
            unchanged = {column: values for column, values in row.items() if column not in assigned}
            row_lock = Lock(operation.relation.oid, LockMode.NO_KEY_UPDATE, unchanged)
            if not _may_wait_for_row(row_lock, running.transaction.segments[:-1], blockers):
                yield operation, row if pause else unchanged


def _may_wait_for_row(
    request: Lock, earlier: Sequence[Segment], blockers: Sequence[Segment]
) -> bool:
    """If both sides have locked rows that are unknown, each is taken to have locked its own."""
    has_locked = any(request.conflicts_with(lock) for each in earlier for lock in each.locks)
    return any(
        request.conflicts_with(lock) and (bool(lock.rows) or not has_locked)
        for each in blockers
        for lock in each.locks
    )


def _iter_written_rows(
    blockers: Sequence[Segment], blocked: TableOperation
) -> Iterator[tuple[RowSet, list[UniqueKey]]]:
    """Yield each row that `blockers` wrote to the table of `blocked`, with the keys that it set."""
    for segment in blockers:
        operations = (each for part in segment.parts for each in part.operations)
        assigned = [
            c for op in operations if op.relation is blocked.relation for c in op.assigned_columns
        ]
        for relation, old, new in segment.changes:
            if relation is blocked.relation and new is not None:
                sets_all = old is None or (segment.statement.is_opaque and not assigned)
                keys = relation.unique_keys
                yield new, [key for key in keys if sets_all or _has_any_column(key, assigned)]


def _find_written_keys(operation: TableOperation) -> list[UniqueKey]:
    is_insert = operation.reference.operation is Operation.INSERT
    return [
        key
        for key in operation.relation.unique_keys
        if not key.is_deferrable
        and (is_insert or _has_any_column(key, [*operation.assigned_columns]))
    ]


def _has_any_column(key: UniqueKey, columns: Sequence[str]) -> bool:
    names = find_column_names(key.expressions) | find_column_names(key.predicate)
    return not names.union(key.indexed_columns).isdisjoint(columns)
