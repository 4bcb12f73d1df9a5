"""Checks a real wait against the predicted locks, and tells whether it can change anything."""

from contextlib import suppress

from writeskew.explore.dependence.activity import Activity
from writeskew.explore.dependence.definitions import Relation
from writeskew.explore.dependence.rows import ADVISORY_LOCKS, Lock, RowSet
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.runtime.executor import Executor
from writeskew.postgres.connection import Connection, QueryError

_AWAITED_TUPLE = """
SELECT relation::regclass, relation, format('(%s,%s)', page, tuple) FROM pg_locks
WHERE pid = $1::int AND locktype = 'tuple'
"""
_ROW_VALUES = "SELECT key, value FROM {} t, jsonb_each_text(to_jsonb(t.*)) WHERE t.ctid = '{}'"


def explain_wait(
    connection: Connection, executor: Executor, index: int, activity: Activity
) -> bool:
    """Return whether session `index` waits for a lock that its blockers are known to hold.

    If it waits for one of several rows, narrow its segment to that row.
    """
    session = executor.sessions[index]
    running = session.protocol.running
    assert running
    segment = running.transaction.segments[-1]
    if len(segment.part.operations) == 1 and not segment.part.is_atomic:
        relation = segment.part.operations[0].relation
        segment.awaited_row = _read_awaited_row(connection, session.pid, relation)
    deferred = (lock for transaction in activity.rechecked for lock in transaction.iter_locks())
    held = [
        lock
        for blocker in executor.blocked[index]
        for backend in executor.sessions[blocker].protocol.backends
        for lock in backend.transaction.iter_locks()
    ]
    return any(
        lock.resource == ADVISORY_LOCKS or any(map(lock.conflicts_with, held))
        for lock in (*segment.locks, *deferred)
    )


def find_redundant_wait(
    workload: Workload, executor: Executor, index: int, activity: Activity
) -> Lock | None:
    """Return the lock for which session `index` waits, if it could as well request that later."""
    if index not in executor.blocked or len({each for _, each in activity.segments}) != 1:
        return None
    *earlier, segment = (each for each, _ in activity.segments)
    profile, transaction = segment.part, activity.segments[0][1]
    drawing_parts = (part for each, _ in activity.segments for part in each.drawing_parts)
    if (
        not (profile.is_atomic and segment.starts_part)
        or segment.statement.is_opaque
        or transaction.keeps_snapshot
        or segment.row_messages
        or segment.has_caller_accesses
        or any(each.reads or each.locks or each.row_messages for each in earlier)
        or activity.releases
        or activity.rechecked
        or activity.sources
        or any(
            workload.get_ordered_sources(part) - {(each.relation.oid,) for each in part.operations}
            for part in (profile, *drawing_parts)
        )
    ):
        return None
    # Behind a weaker holder, the waiter would block sessions that the holder admits.
    held = (
        lock
        for blocker in executor.blocked[index]
        for backend in executor.sessions[blocker].protocol.backends
        for lock in backend.transaction.key_locks
    )
    lock = profile.key_lock or next(iter(profile.advisory_locks), None)
    is_covered = lock and (lock.resource == ADVISORY_LOCKS or any(h.covers(lock) for h in held))
    return lock if lock and is_covered and workload.wait_equivalence.holds_for(lock) else None


def _read_awaited_row(connection: Connection, pid: int, relation: Relation) -> RowSet | None:
    for table, oid, ctid in connection.execute_prepared(_AWAITED_TUPLE, str(pid)):
        if int(str(oid)) in relation.member_oids:
            with suppress(QueryError):  # A policy or a privilege may hide the row.
                if values := connection.run(_ROW_VALUES.format(table, ctid)):
                    return relation.to_row_set({str(name): value for name, value in values})
    return None
