"""Heavyweight locks: advisory, table and tuple locks (LockAcquire, ProcSleep).

A request waits if it conflicts with a holder or with a queued request. Waiters are granted in
arrival order (ProcLockWakeup), except that a holder is queued ahead of the waiters that it blocks.
"""

from collections import deque

from writeskew.model.engine.state import (
    ENTRIES_PER_UNIT,
    WAIT,
    Blocked,
    DatabaseState,
    LockTag,
    ModelSession,
    SqlError,
)
from writeskew.trace.sqlstates import DEADLOCK_DETECTED, LOCK_NOT_AVAILABLE

# Each mode is one bit, so that a set of modes is an integer.
KEY_SHARE, FOR_SHARE, NO_KEY_UPDATE, FOR_UPDATE = 1, 2, 4, 8
ROW_SHARE, ROW_EXCLUSIVE, SHARE, SHARE_ROW_EXCLUSIVE, EXCLUSIVE = 16, 32, 64, 128, 256
ADVISORY, SESSION_ADVISORY = 512, 1024

CONFLICTS = {
    KEY_SHARE: FOR_UPDATE,
    FOR_SHARE: NO_KEY_UPDATE | FOR_UPDATE,
    NO_KEY_UPDATE: FOR_SHARE | NO_KEY_UPDATE | FOR_UPDATE,
    FOR_UPDATE: KEY_SHARE | FOR_SHARE | NO_KEY_UPDATE | FOR_UPDATE,
    ROW_SHARE: EXCLUSIVE,
    ROW_EXCLUSIVE: SHARE | SHARE_ROW_EXCLUSIVE | EXCLUSIVE,
    SHARE: ROW_EXCLUSIVE | SHARE_ROW_EXCLUSIVE | EXCLUSIVE,
    SHARE_ROW_EXCLUSIVE: ROW_EXCLUSIVE | SHARE | SHARE_ROW_EXCLUSIVE | EXCLUSIVE,
    EXCLUSIVE: ROW_SHARE | ROW_EXCLUSIVE | SHARE | SHARE_ROW_EXCLUSIVE | EXCLUSIVE,
    ADVISORY: ADVISORY | SESSION_ADVISORY,
    SESSION_ADVISORY: ADVISORY | SESSION_ADVISORY,
}


def acquire_lock(
    db: DatabaseState, session: ModelSession, tag: LockTag, mode: int, nowait: bool = False
) -> int | Blocked:
    holders = db.holders.get(tag)
    held_modes = holders.get(session.number, 0) if holders else 0
    if held_modes & mode:  # True after a wait too: the grant precedes the wakeup.
        return 1
    index = _find_queue_index(db, session.number, held_modes, tag, mode) if holders else None
    if index is None:
        grant_lock(db, session, tag, mode)
        return 1
    if nowait:
        raise SqlError(LOCK_NOT_AVAILABLE)
    if queue := db.queues.get(tag):
        queue.insert(index, session.number)
        db.queued_modes[tag] |= mode
    else:
        db.queues[tag], db.queued_modes[tag] = deque([session.number]), mode
    return begin_wait(db, session, tag, mode)


def grant_lock(db: DatabaseState, session: ModelSession, tag: LockTag, mode: int) -> None:
    holders = db.holders.get(tag)
    if holders is None:
        db.holders[tag] = {session.number: mode}
    else:
        modes = db.shared_modes[tag] if len(holders) > 1 else sum(holders.values())
        holders[session.number] = holders.get(session.number, 0) | mode
        db.shared_modes[tag] = modes | mode
    if mode == SESSION_ADVISORY:
        session.session_lock = tag
    elif tag not in session.held_locks:
        session.held_locks += (tag,)


def release_locks(
    db: DatabaseState,
    number: int,
    tags: tuple[LockTag, ...],
    retained_modes: int = SESSION_ADVISORY,
) -> None:
    """Release the locks `tags` of session `number` in every mode except `retained_modes`."""
    for tag in tags:
        holders = db.holders[tag]
        if modes := holders.pop(number) & retained_modes:
            holders[number] = modes
        elif not holders:
            del db.holders[tag]
        if tag in db.queues:
            grant_to_waiters(db, tag)


def grant_to_waiters(db: DatabaseState, tag: LockTag) -> None:
    """Grant `tag` to each waiter that conflicts with no holder and no earlier request."""
    queue, queued_modes = db.queues[tag], db.queued_modes[tag]
    blocked_modes = index = 0
    while queued_modes & ~blocked_modes and index < len(queue):
        waiter = db.sessions[queue[index]]
        mode = waiter.requested_mode
        if mode & blocked_modes or has_conflicting_holder(db, waiter.number, tag, mode):
            index += 1
        else:
            del queue[index]
            grant_lock(db, waiter, tag, mode)
            wake_session(db, waiter.number)
        blocked_modes |= CONFLICTS[mode]
    if index > 1:
        db.charge(index)
    if not queue:
        del db.queues[tag], db.queued_modes[tag]


def remove_waiter(db: DatabaseState, number: int, tag: LockTag) -> None:
    index = db.queues[tag].index(number)
    del db.queues[tag][index]
    db.charge(index // ENTRIES_PER_UNIT)
    grant_to_waiters(db, tag)


def begin_wait(db: DatabaseState, session: ModelSession, tag: LockTag, mode: int) -> Blocked:
    session.awaited_tag, session.requested_mode = tag, mode
    session.wait_sequence = session.wait_sequence or db.next_sequence()
    if db.new_waits is not None:
        db.new_waits.append(session.number)
    return WAIT


def wake_session(db: DatabaseState, number: int) -> None:
    db.woken.append(number)
    db.has_woken_waiters = True


def get_held_modes(db: DatabaseState, number: int, tag: LockTag) -> int:
    holders = db.holders.get(tag)
    return holders.get(number, 0) if holders else 0


def has_conflicting_holder(db: DatabaseState, number: int, tag: LockTag, mode: int) -> bool:
    """Return whether a holder of `tag` other than session `number` conflicts with `mode`."""
    holders = db.holders.get(tag)
    conflicts = CONFLICTS[mode]
    if not holders or (len(holders) > 1 and not db.shared_modes[tag] & conflicts):
        return False
    all_modes = 0
    for holder, modes in holders.items():
        if modes & conflicts and holder != number:
            return True
        all_modes |= modes
    db.shared_modes[tag] = all_modes
    db.charge(len(holders))
    return False


def find_holders(db: DatabaseState, tag: LockTag, modes: int) -> set[int]:
    holders = db.holders.get(tag, {})
    db.charge(len(holders))
    return {holder for holder, held_modes in holders.items() if held_modes & modes}


def _find_queue_index(
    db: DatabaseState, number: int, held_modes: int, tag: LockTag, mode: int
) -> int | None:
    """Return the queue index at which the request must wait, or None if it can be granted."""
    queue = db.queues.get(tag, ())
    if queue and not held_modes and CONFLICTS[mode] & db.sessions[queue[-1]].requested_mode:
        return len(queue)
    has_conflict = has_conflicting_holder(db, number, tag, mode)
    if has_conflict and not held_modes:
        return len(queue)
    for index, waiter in enumerate(queue):
        db.charge(1)
        requested_mode = db.sessions[waiter].requested_mode
        if CONFLICTS[requested_mode] & held_modes:
            if CONFLICTS[mode] & get_held_modes(db, waiter, tag):
                raise SqlError(DEADLOCK_DETECTED)  # Each blocks the other: no timer is needed.
            return index if has_conflict else None
        if CONFLICTS[mode] & requested_mode:
            if not held_modes:
                return len(queue)
            has_conflict = True
    return len(queue) if has_conflict else None
