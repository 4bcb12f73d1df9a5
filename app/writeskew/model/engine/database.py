"""Transaction end and the wakeup of waiters (CommitTransaction, AbortTransaction).

Where PostgreSQL is nondeterministic, `iter_woken_waiters` lists the sessions that may run first and
the caller chooses. `has_woken_waiters` stays true until each has continued its statement.
"""

from collections.abc import Iterable, Iterator
from heapq import merge

from writeskew.model.engine import deadlock, locks, operations, row_locks, ssi
from writeskew.model.engine.locks import ADVISORY
from writeskew.model.engine.state import LEDGER, DatabaseState, ModelSession, ResultOrSqlstate
from writeskew.trace.sqlstates import SERIALIZATION_FAILURE


class ModelDatabase(DatabaseState):
    def commit(self, session: ModelSession) -> ResultOrSqlstate:
        """Commit `session`, and return its customer's ledger row count or a SQLSTATE.

        After a SQLSTATE the caller rolls back. The method does not raise, because most commits may
        fail under SERIALIZABLE and exceptions are slow.
        """
        if session.is_doomed:
            return SERIALIZATION_FAILURE
        if session.snapshot_commit_seq is not None:
            ssi.commit_transaction(self, session)
        operations.publish_writes(self, session)
        self._end_transaction(session)
        return self.data[session.customer][LEDGER]

    def rollback(self, session: ModelSession) -> None:
        """Roll back `session`, even if it is blocked. An error has the same effect."""
        if session.awaited_tag:
            row_locks.stop_waiting(self, session, session.awaited_tag)
        if session.siread_targets or session.written_targets:
            ssi.clear_accesses(self, session)
        session.is_doomed = False
        if session.wait_sequence or session.pending_version:
            session.tuple_lock, session.pending_version = None, 0
            session.needs_latest_version = session.has_found_row = False
        self._end_transaction(session)

    def unlock(self, session: ModelSession) -> int:
        """Release the session-level advisory lock of `session`, which outlives a transaction."""
        tag = session.session_lock
        if tag is None:
            return 0
        session.session_lock = None
        locks.release_locks(self, session.number, (tag,), retained_modes=ADVISORY)
        return 1

    def iter_woken_waiters(self) -> Iterator[int]:
        """Return the woken sessions in arrival order. Any of them may run first."""
        while self.woken:  # Releasing a tuple lock wakes its next waiter, so this may grow.
            session = self.sessions[self.woken.popleft()]
            if not row_locks.process_wakeup(self, session):
                session.awaited_tag = None
                row_locks.insert_by_arrival(self, self.ready, session)
        waiters: Iterable[int] = self.ready
        released_tags, self.released_tags = self.released_tags, ()
        for tag in released_tags:
            if (
                tag in self.uncommitted_writers
            ):  # It has a new writer, so each waiter starts a new wait.
                if self.new_waits is not None:
                    self.new_waits += self.unqueued_waiters.get(tag, ())
            elif tag in self.unqueued_waiters:
                if self.ready or self.released_tags:
                    waiters = merge(waiters, self.unqueued_waiters[tag], key=self.get_wait_sequence)
                else:
                    waiters = self.unqueued_waiters[tag]
                self.released_tags += (tag,)  # It still has waiters and no writer.
        self.has_woken_waiters = bool(self.ready or self.released_tags)
        return iter(waiters)

    def dequeue_waiter(self, session: ModelSession) -> None:
        """Dequeue the woken `session`. The caller then repeats the operation that blocked."""
        if session.awaited_tag:
            row_locks.stop_waiting(self, session, session.awaited_tag)
        else:
            self.ready.remove(session.number)

    def is_deadlocked(self, session: ModelSession) -> bool:
        return deadlock.is_victim(self, session.number)

    def find_blocker(self, session: ModelSession) -> int | None:
        """Return one holder of the lock that `session` waits for."""
        assert session.awaited_tag
        if session.blockers:
            return session.blockers[0][1]
        tag = session.awaited_tag.row or session.awaited_tag
        if writer := self.uncommitted_writers.get(tag):
            return writer
        for number in self.holders.get(tag, ()):
            if number != session.number:
                return number
        return None

    def _end_transaction(self, session: ModelSession) -> None:
        session.writes = ()
        session.snapshot = session.snapshot_commit_seq = session.new_row = None
        if session.xid:
            row_locks.end_transaction(self, session)
        if session.held_locks:
            locks.release_locks(self, session.number, session.held_locks)
            session.held_locks = ()
