"""Waits for a row or a unique key (heap_lock_tuple, heapam_tuple_lock, _bt_check_unique).

A waiter first queues for the tuple lock of the row version. Only the head of that queue waits for
the holder's transaction, so reaching the head starts a new wait with new timers.

    holder  <--  head  <--  second  <--  third        the version is unchanged: FIFO order

If the holder commits an update, that version and its queue are obsolete. All waiters race for the
new version, and the losers wait for the winner with no queue. Inserters of one key do the same.

    winner  <--  { second, third }                    any of them may be next
"""

from bisect import insort
from collections import deque

from writeskew.model.engine import locks
from writeskew.model.engine.locks import CONFLICTS, KEY_SHARE
from writeskew.model.engine.state import (
    ENTRIES_PER_UNIT,
    WAIT,
    Blocked,
    DatabaseState,
    LockTag,
    ModelSession,
    SqlError,
    Waiters,
)
from writeskew.trace.sqlstates import LOCK_NOT_AVAILABLE

_WORK_PER_BLOCKER = 3
"""The cost of tracking one more holder of a shared row lock in `ModelSession.blockers`."""


def lock_row(
    db: DatabaseState,
    session: ModelSession,
    row: LockTag,
    mode: int,
    nowait: bool = False,
    queue: bool = True,
) -> int | Blocked:
    """Lock the latest version of `row`. A request with no conflicting holder skips the queue."""
    number = session.number
    if row not in db.holders or not locks.has_conflicting_holder(db, number, row, mode):
        if session.tuple_lock:
            _release_tuple_lock(db, session)
        locks.grant_lock(db, session, row, mode)
        db.assign_xid(session)
        session.needs_latest_version = False
        return 1
    if nowait:
        raise SqlError(LOCK_NOT_AVAILABLE)
    if not session.tuple_lock:
        if session.needs_latest_version and row in db.uncommitted_writers and mode != KEY_SHARE:
            return wait_unqueued(db, session, row, mode)
        if queue and number not in db.holders[row]:
            version = db.data[row.customer][row.table]
            tuple_lock = session.tuple_lock = db.tags[
                "tuple", row.table, row.customer, version, row
            ]
            if locks.acquire_lock(db, session, tuple_lock, mode) is WAIT:
                return WAIT
    holders = locks.find_holders(db, row, CONFLICTS[mode]) - {number}
    return await_holders(db, session, row, mode, holders)


def await_holders(
    db: DatabaseState, session: ModelSession, row: LockTag, mode: int, holders: set[int]
) -> Blocked:
    """Wait for the transaction of each of `holders` to end, in xid order."""
    db.charge(_WORK_PER_BLOCKER * (len(holders) - 1))
    session.blockers = tuple(sorted((db.sessions[holder].xid, holder) for holder in holders))
    _await_first_blocker(db, session, row, mode)
    return WAIT


def wait_unqueued(
    db: DatabaseState, session: ModelSession, tag: LockTag, mode: int
) -> int | Blocked:
    locks.begin_wait(db, session, tag, mode)
    if waiters := db.unqueued_waiters.get(tag):
        insert_by_arrival(db, waiters, session)
    else:
        db.unqueued_waiters[tag] = deque([session.number])
    return WAIT


def find_old_version_lockers(db: DatabaseState, session: ModelSession, row: LockTag) -> set[int]:
    """Return the sessions whose foreign key check locks the snapshot's superseded `row` version."""
    table = row.table
    if not session.snapshot or session.snapshot[table] == db.data[row.customer][table]:
        return set()
    holders = locks.find_holders(db, row, KEY_SHARE)
    return {
        number
        for number in holders
        if db.sessions[number].parent_version <= session.snapshot[table]
    }


def record_write(db: DatabaseState, session: ModelSession, tag: LockTag) -> None:
    """Record an uncommitted write of the row or key `tag`."""
    if tag not in db.uncommitted_writers:
        db.uncommitted_writers[tag] = session.number
        session.written_tags += (tag,)


def end_transaction(db: DatabaseState, session: ModelSession) -> None:
    """Wake the sessions that wait for the transaction of `session`."""
    for tag in session.written_tags:
        del db.uncommitted_writers[tag]
        if tag in db.unqueued_waiters and tag not in db.released_tags:
            db.released_tags += (tag,)
            db.has_woken_waiters = True
    for number in db.transaction_waiters.pop(session.number, ()):
        locks.wake_session(db, number)
    session.written_tags = session.entries = ()
    session.xid = session.parent_version = 0


def process_wakeup(db: DatabaseState, session: ModelSession) -> bool:
    """Run the deterministic part of a wakeup, and return whether `session` is still blocked."""
    if session.blockers and session.awaited_tag:
        session.blockers = tuple(
            (xid, number)
            for xid, number in session.blockers
            if number in db.sessions and db.sessions[number].xid == xid
        )
        db.charge(_WORK_PER_BLOCKER * len(session.blockers))
        if session.blockers:
            _await_first_blocker(db, session, session.awaited_tag, session.requested_mode)
            return True
    if tuple_lock := session.tuple_lock:
        assert tuple_lock.row
        version, latest_version = (
            tuple_lock.object_id,
            db.data[tuple_lock.customer][tuple_lock.table],
        )
        is_superseded = latest_version not in (version, session.pending_version or version)
        if is_superseded and not find_old_version_lockers(db, session, tuple_lock.row):
            _drain_tuple_lock_queue(db, tuple_lock, tuple_lock.row)
            _release_tuple_lock(db, session)
            session.needs_latest_version = True
    return False


def yield_to_woken_waiters(db: DatabaseState, session: ModelSession) -> bool:
    """Requeue `session` as woken and return True, if other woken waiters remain."""
    if db.ready or db.woken or db.released_tags:
        locks.wake_session(db, session.number)
        return True
    return False


def stop_waiting(db: DatabaseState, session: ModelSession, tag: LockTag) -> None:
    """Remove the blocked `session` from the wait list that contains it."""
    if session.blockers:
        blocker = session.blockers[0][1]
        db.transaction_waiters[blocker] = tuple(
            number for number in db.transaction_waiters[blocker] if number != session.number
        )
        db.charge(len(db.transaction_waiters[blocker]))
    elif waiters := db.unqueued_waiters.get(tag):
        waiters.remove(session.number)
        if not waiters:
            del db.unqueued_waiters[tag]
    else:
        locks.remove_waiter(db, session.number, tag)
    session.awaited_tag = None
    session.blockers = ()


def insert_by_arrival(db: DatabaseState, waiters: Waiters, session: ModelSession) -> None:
    if waiters and session.wait_sequence < db.sessions[waiters[-1]].wait_sequence:
        insort(waiters, session.number, key=db.get_wait_sequence)
    else:
        waiters.append(session.number)


def _drain_tuple_lock_queue(db: DatabaseState, tuple_lock: LockTag, row: LockTag) -> None:
    """Move leading plain READ COMMITTED waiters from a superseded version to the latest one."""
    queue = db.queues.get(tuple_lock)
    if not queue or len(db.holders[tuple_lock]) > 1:
        return
    waiters = db.unqueued_waiters.get(row) or deque()
    length = len(queue)
    while queue:
        session = db.sessions[queue[0]]
        if session.snapshot or session.pending_version or session.requested_mode == KEY_SHARE:
            break
        queue.popleft()
        session.tuple_lock, session.needs_latest_version, session.awaited_tag = None, True, row
        insert_by_arrival(db, waiters, session)
    if len(queue) < length:
        db.unqueued_waiters[row] = waiters
        if row not in db.released_tags:
            db.released_tags += (row,)


def _await_first_blocker(db: DatabaseState, session: ModelSession, row: LockTag, mode: int) -> None:
    blocker = session.blockers[0][1]
    db.transaction_waiters[blocker] = (*db.transaction_waiters.get(blocker, ()), session.number)
    db.charge(len(db.transaction_waiters[blocker]) // ENTRIES_PER_UNIT)
    locks.begin_wait(db, session, row, mode)


def _release_tuple_lock(db: DatabaseState, session: ModelSession) -> None:
    assert session.tuple_lock
    tuple_lock = session.tuple_lock
    session.held_locks = session.held_locks[:-1]  # The tuple lock is always the last lock granted.
    session.tuple_lock = None
    locks.release_locks(db, session.number, (tuple_lock,))
