"""Serializable snapshot isolation (predicate.c), on tables that are read through their indexes.

R -> W is an rw-conflict: R read data that a concurrent W wrote, and did not see the write.
PostgreSQL aborts a transaction when it finds a dangerous structure:

    R  ->  pivot  ->  T        T committed before the other two; R may be T

The victim is the pivot, or R if the pivot has already committed. Only SERIALIZABLE transactions
take part. An edge pivot -> T to a committed T is the pivot's "conflict out".

A read takes a SIREAD lock on one target, and a write checks one. In the ledger the target is the
customer's index page (PredicateLockPage), and elsewhere it is one version of the customer's row
(PredicateLockTID), so customers never conflict. The edges are derived from each target's reads and
writes and are not stored, so the cost of a step is independent of the number of transactions.
"""

from bisect import bisect_left

from writeskew.model.engine.state import (
    LEDGER,
    DatabaseState,
    ModelSession,
    PredicateLockTarget,
    SqlError,
    TargetAccesses,
)
from writeskew.trace.sqlstates import SERIALIZATION_FAILURE


def record_read(db: DatabaseState, session: ModelSession, table: int) -> None:
    """Take a SIREAD lock, and run CheckForSerializableConflictOut on each row version scanned."""
    if session.is_doomed:
        if table != LEDGER or _has_ledger_rows(db, session.customer):
            raise SqlError(SERIALIZATION_FAILURE)
        return
    target = session.customer if table == LEDGER else _get_tuple_target(session, table)
    if target in session.siread_targets:
        return
    access = db.accesses[target]
    session.siread_targets += (target,)
    sequence = access.readers[session.number] = db.next_sequence()
    if not session.conflict_out:
        access.readers_without_conflict[session.number] = sequence
    assert session.snapshot_commit_seq is not None
    if access.writers_with_conflict or (
        access.commits and access.commits[-1][0] > session.snapshot_commit_seq
    ):
        _check_concurrent_writers(db, session, session.snapshot_commit_seq, access)


def record_write(db: DatabaseState, session: ModelSession, table: int) -> None:
    """Record a write to `table`, and run CheckForSerializableConflictIn."""
    target = session.customer if table == LEDGER else _get_tuple_target(session, table)
    if target not in session.written_targets and not session.is_doomed:
        access = db.accesses[target]
        session.written_targets += (target,)
        access.writers[session.number] = db.next_sequence()
        if session.conflict_out:
            access.writers_with_conflict.add(session.number)
    if session.is_doomed or (session.conflict_out and _is_pivot(db, session, session.conflict_out)):
        raise SqlError(SERIALIZATION_FAILURE)


def commit_transaction(db: DatabaseState, session: ModelSession) -> None:
    """Doom each pivot with a conflict out to `session` (PreCommit_CheckForSerializationFailure)."""
    assert session.snapshot_commit_seq is not None
    # A read-only transaction is serialized at its snapshot.
    commit_seq = session.snapshot_commit_seq
    if session.written_targets:
        commit_seq = db.last_commit_seq = db.last_commit_seq + 1
    for target in session.siread_targets:
        access = db.accesses[target]
        access.last_reader_commit_seq = max(access.last_reader_commit_seq, commit_seq)
    edges = []
    for target in session.written_targets:
        access = db.accesses[target]
        write_sequence = access.writers[session.number]
        access.commits.append((commit_seq, write_sequence))
        if session.conflict_out:
            access.last_commit_with_conflict = (commit_seq, write_sequence)
        edges += _build_rw_edges(access.readers_without_conflict, write_sequence)
        access.readers_without_conflict = {}
    clear_accesses(db, session)
    # Process the edges in creation order, because dooming one reader can make the next safe.
    for _, _, number in sorted(edges):
        reader = db.sessions[number]
        if _is_pivot(db, reader, reader.conflict_out or commit_seq):
            _mark_doomed(db, reader)
        elif reader.siread_targets:  # Not the committer itself, nor a reader already doomed.
            _record_conflict_out(db, reader, commit_seq)


def clear_accesses(db: DatabaseState, session: ModelSession) -> None:
    """Remove the SIREAD locks and recorded writes of the open transaction of `session`."""
    number = session.number
    for target in session.siread_targets:
        access = db.accesses[target]
        del access.readers[number]
        access.readers_without_conflict.pop(number, None)
    for target in session.written_targets:
        access = db.accesses[target]
        del access.writers[number]
        access.writers_with_conflict.discard(number)
    session.siread_targets = session.written_targets = ()
    session.conflict_out = 0


def _get_tuple_target(session: ModelSession, table: int) -> PredicateLockTarget:
    """Return the row version in the snapshot, the only one that `session` can read or update."""
    assert session.snapshot
    return table, session.customer, session.snapshot[table]


def _build_rw_edges(readers: dict[int, int], write_sequence: int) -> list[tuple[int, int, int]]:
    """Return (creation sequence, read sequence, reader) for each reader's edge to the writer."""
    return [
        (write_sequence if read_sequence < write_sequence else read_sequence, read_sequence, number)
        for number, read_sequence in readers.items()
    ]


def _has_ledger_rows(db: DatabaseState, customer: int) -> bool:
    """Return whether a scan for `customer` would examine any row, committed or not."""
    if db.data[customer][LEDGER]:
        return True
    db.charge(len(db.sessions))
    return any(
        other.customer == customer and LEDGER in other.writes for other in db.sessions.values()
    )


def _check_concurrent_writers(
    db: DatabaseState, session: ModelSession, snapshot_commit_seq: int, access: TargetAccesses
) -> None:
    """Add the reader's new rw-conflicts in write order, which is the order of a scan."""
    concurrent_writes = [
        (access.writers[number], 0, number)
        for number in access.writers_with_conflict
        if number != session.number
    ]
    first_unseen = bisect_left(access.commits, (snapshot_commit_seq + 1, 0))
    for commit_seq, write_sequence in (
        *access.commits[first_unseen : first_unseen + 1],
        access.last_commit_with_conflict,
    ):
        if commit_seq > snapshot_commit_seq:
            concurrent_writes.append((write_sequence, commit_seq, 0))
    for _, commit_seq, open_writer in sorted(concurrent_writes):
        if open_writer:
            _mark_doomed(db, db.sessions[open_writer])
            continue
        _record_conflict_out(db, session, commit_seq)
        if commit_seq == access.last_commit_with_conflict[0] or _is_pivot(
            db, session, session.conflict_out
        ):
            raise SqlError(SERIALIZATION_FAILURE)


def _record_conflict_out(db: DatabaseState, session: ModelSession, commit_seq: int) -> None:
    session.conflict_out = min(session.conflict_out or commit_seq, commit_seq)
    for target in session.siread_targets:
        db.accesses[target].readers_without_conflict.pop(session.number, None)
    for target in session.written_targets:
        db.accesses[target].writers_with_conflict.add(session.number)


def _is_pivot(db: DatabaseState, session: ModelSession, conflict_out: int) -> bool:
    """Return whether `session` has a conflict in that is no older than `conflict_out`.

    This is OnConflict_CheckForSerializationFailure.
    """
    for target in session.written_targets:
        access = db.accesses[target]
        own_lock_count = 1 if session.number in access.readers else 0
        if len(access.readers) > own_lock_count or access.last_reader_commit_seq >= conflict_out:
            return True
    return False


def _mark_doomed(db: DatabaseState, session: ModelSession) -> None:
    """Doom `session`, which keeps its locks and fails at its next row access or at COMMIT."""
    clear_accesses(db, session)
    session.is_doomed = True
