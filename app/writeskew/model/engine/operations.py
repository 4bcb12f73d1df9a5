"""Table operations at each isolation level (ExecUpdate, ExecLockRows, ExecInsert).

Each operation returns an integer, or WAIT, in which case it is called again after the session is
woken. A row that changed while a statement waited is rechecked under READ COMMITTED (EvalPlanQual),
and causes a serialization failure at the higher levels.
"""

from writeskew.model.engine import locks, row_locks, ssi
from writeskew.model.engine.locks import FOR_UPDATE, KEY_SHARE, NO_KEY_UPDATE
from writeskew.model.engine.state import (
    KEY_UPDATES,
    LEDGER,
    MIN_ID_ROWS,
    WAIT,
    Blocked,
    DatabaseState,
    LockTag,
    ModelSession,
    SqlError,
)
from writeskew.trace.sqlstates import LOCK_NOT_AVAILABLE, SERIALIZATION_FAILURE, UNIQUE_VIOLATION


def take_snapshot(db: DatabaseState, session: ModelSession, serializable: bool) -> None:
    """Take the transaction snapshot, which precedes any lock wait of the first query."""
    session.snapshot = db.data[session.customer]
    if serializable:
        session.snapshot_commit_seq = db.last_commit_seq


def peek_counter(db: DatabaseState, session: ModelSession, counter: int) -> int:
    """Return the value of `counter` that is visible to `session`, without a SIREAD lock."""
    committed = (session.snapshot or db.data[session.customer])[counter]
    return committed + session.writes.count(counter) if session.writes else committed


def scan_table(db: DatabaseState, session: ModelSession, table: int = LEDGER) -> int:
    if session.snapshot_commit_seq is not None:
        ssi.record_read(db, session, table)
    return peek_counter(db, session, table)


def select_row_with_lock(
    db: DatabaseState, session: ModelSession, table: int, mode: int, nowait: bool
) -> int | Blocked:
    """Lock the customer's one row in `table`, as SELECT ... FOR does in `mode`.

    If the row was being updated when the wait began, the session keeps its tuple lock and locks the
    new version before it detects the change (heap_lock_updated_tuple). It does the same while a
    foreign key check still locks the old version, unless one such lock is its own. In that case
    only FOR UPDATE waits, for the other lockers of that version.
    """
    row = db.tags["row", table, session.customer]
    if not session.has_found_row:
        scan_table(db, session, table)
    version = db.data[session.customer][table]
    old_version_lockers = row_locks.find_old_version_lockers(db, session, row)
    has_own_lock = session.number in old_version_lockers
    if (
        has_own_lock
        and mode == FOR_UPDATE
        and (other_lockers := old_version_lockers - {session.number})
    ):
        if nowait:
            raise SqlError(LOCK_NOT_AVAILABLE)
        session.has_found_row = True
        return row_locks.await_holders(db, session, row, mode, other_lockers)
    if not session.pending_version or session.pending_version != version:
        if has_own_lock or not old_version_lockers:
            _fail_if_changed(db, session, table)
        session.pending_version = version + 1 if row in db.uncommitted_writers else 0
    session.has_found_row = row_locks.lock_row(db, session, row, mode, nowait) is WAIT
    if session.has_found_row:
        return WAIT
    session.pending_version = 0
    _fail_if_changed(db, session, table)
    return 1


def lock_parent(db: DatabaseState, session: ModelSession, table: int) -> int | Blocked:
    """Take a foreign key's FOR KEY SHARE lock, which does not conflict with a non-key update."""
    row = db.tags["row", table, session.customer]
    db.assign_xid(session)
    _fail_if_changed(db, session, table + KEY_UPDATES)
    # After a non-key update, it follows the update chain without taking the tuple lock.
    writer = db.sessions.get(db.uncommitted_writers.get(row, 0))
    session.parent_version = peek_counter(db, session, table)
    is_replaced = session.parent_version < db.data[session.customer][table] or (
        writer is not None and table + KEY_UPDATES not in writer.writes
    )
    return row_locks.lock_row(db, session, row, KEY_SHARE, queue=not is_replaced)


def lock_rows(
    db: DatabaseState, session: ModelSession, table: int, min_id_row_count: int, nowait: bool
) -> int | Blocked:
    """Lock FOR UPDATE, in id order, the rows of a snapshot with `min_id_row_count` MIN_ID_ROWS.

    A session that sees any other row also sees one of the MIN_ID_ROWS with a lower id and locks
    that first, so only those rows can cause a wait.
    """
    version = table + KEY_UPDATES  # These rows are never updated, and that counter stays at 0.
    for row_index in range(min_id_row_count, 0, -1):
        row = db.tags["row", version, session.customer, row_index]
        db.charge(1)
        held_modes = locks.get_held_modes(db, session.number, row)
        if not held_modes and row_locks.lock_row(db, session, row, FOR_UPDATE, nowait) is WAIT:
            return WAIT
    return 1


def update_row(db: DatabaseState, session: ModelSession, table: int, where: range) -> int | Blocked:
    """Increment the customer's row if its value is in `where`, and return the row count."""
    if not session.has_found_row:
        if scan_table(db, session, table) not in where:
            return 0
        db.assign_xid(session)
    _fail_if_changed(db, session, table)
    row = db.tags["row", table, session.customer]
    session.has_found_row = row_locks.lock_row(db, session, row, NO_KEY_UPDATE) is WAIT
    if session.has_found_row:
        return WAIT
    if peek_counter(db, session, table) not in where:
        return 0  # The row stays locked although the recheck failed.
    insert_row(db, session, table)
    if db.holders[row][session.number] & FOR_UPDATE:
        session.writes += (table + KEY_UPDATES,)
    row_locks.record_write(db, session, row)
    return 1


def insert_row(db: DatabaseState, session: ModelSession, table: int = LEDGER) -> int:
    """Write a new row, or a row's new version."""
    if session.snapshot_commit_seq is not None:
        ssi.record_write(db, session, table)
    session.writes += (table,)
    return 1


def allocate_row_id(db: DatabaseState, session: ModelSession, table: int) -> int:
    """Allocate the new row's id. Ids follow the order of INSERT statements, not of commits."""
    session.new_row = (table, db.next_sequence())
    return 1


def add_index_entry(db: DatabaseState, session: ModelSession, table: int, key: int) -> int:
    """Add a non-unique index entry with `key` for the row just inserted."""
    db.assign_xid(session)
    session.entries += (db.tags["index", table, session.customer, key],)
    return 1


def lookup_key(db: DatabaseState, session: ModelSession, table: int, key: int) -> int:
    """Scan `table`, and return 1 if the snapshot contains a committed row with `key`."""
    scan_table(db, session, table)
    return int(_is_visible(db, session, db.tags["index", table, session.customer, key]))


def begin_insert(db: DatabaseState, session: ModelSession) -> int:
    """Insert the heap tuple, which no scan finds until `insert_unique` has indexed it."""
    if session.is_doomed:
        raise SqlError(SERIALIZATION_FAILURE)
    db.assign_xid(session)
    return 1


def insert_unique(db: DatabaseState, session: ModelSession, table: int, key: int) -> int | Blocked:
    """Insert a row with the unique `key`. The check ignores the snapshot and follows SSI's."""
    entry = db.tags["key", table, session.customer, key]
    if entry in db.uncommitted_writers:
        return row_locks.wait_unqueued(db, session, entry, FOR_UPDATE)
    db.assign_xid(session)
    insert_row(db, session, table)
    if entry in db.entries:
        raise SqlError(UNIQUE_VIOLATION)
    row_locks.record_write(db, session, entry)
    session.entries += (entry,)
    return 1


def insert_on_conflict_do_nothing(
    db: DatabaseState, session: ModelSession, table: int, key: int
) -> int | Blocked:
    """Run INSERT ... ON CONFLICT DO NOTHING, and return the row count."""
    entry = db.tags["key", table, session.customer, key]
    if _is_visible(db, session, entry):
        return 0
    if entry in db.entries:
        raise SqlError(SERIALIZATION_FAILURE)  # The conflicting row is not in the snapshot.
    return insert_unique(db, session, table, key)


def publish_writes(db: DatabaseState, session: ModelSession) -> None:
    """Make the writes and index entries of the committing `session` visible."""
    data = list(db.data[session.customer])
    for counter in session.writes:
        data[counter] += 1
    for entry in session.entries:
        db.entries.setdefault(entry, data[entry.table])
    if session.new_row:
        table, row_id = session.new_row
        if table in session.writes and row_id <= db.min_row_ids.get(session.customer, row_id):
            db.min_row_ids[session.customer] = row_id
            data[table + MIN_ID_ROWS] += 1
    db.data[session.customer] = tuple(data)


def _is_visible(db: DatabaseState, session: ModelSession, entry: LockTag) -> bool:
    snapshot = session.snapshot or db.data[session.customer]
    return entry in db.entries and db.entries[entry] <= snapshot[entry.table]


def _fail_if_changed(db: DatabaseState, session: ModelSession, counter: int) -> None:
    if session.snapshot and session.snapshot[counter] != db.data[session.customer][counter]:
        raise SqlError(SERIALIZATION_FAILURE)
