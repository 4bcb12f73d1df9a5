"""Ask the server which backends are blocked, as isolationtester does, instead of using delays."""

import select
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from writeskew import wait_graph
from writeskew.postgres import QueryTimeoutError
from writeskew.postgres.connection import Connection, format_array

_MIN_POLL_SECONDS = 0.00005
_DEFAULT_POLL_SECONDS = 0.0003
_MAX_POLL_SECONDS = 0.02

_FD_SETSIZE = 1024
"""select() takes only file descriptors below this."""

_BLOCKERS_QUERY = """
SELECT array_to_string(pg_blocking_pids(pid) || pg_safe_snapshot_blocking_pids(pid), ' ')
FROM unnest($1::int[]) pid
"""

_LOCK_TAG = """
(locktype, database, relation, page, tuple, virtualxid, transactionid, classid, objid,
 objsubid)::text
"""

_REQUESTED_LOCKS_QUERY = (
    f"SELECT pid, {_LOCK_TAG} || mode FROM pg_locks WHERE NOT granted AND pid = ANY ($1::int[])"
)

# pg_blocking_pids counts holders and those ahead in the queue alike. This adds the modes in which
# each of them holds the requested lock.
_WAITS_QUERY = f"""
WITH locks AS MATERIALIZED (
    SELECT pid, granted, mode, {_LOCK_TAG} AS lock
    FROM pg_locks WHERE pid = ANY ($1::int[]) AND mode <> 'SIReadLock'
)
SELECT waiter.pid, waiter.lock, waiter.mode, blocker, array_to_string(
    ARRAY(SELECT mode FROM locks WHERE granted AND pid = blocker AND lock = waiter.lock), ' ')
FROM locks waiter, unnest(pg_blocking_pids(waiter.pid)) blocker WHERE NOT waiter.granted
"""

_READS_AND_ROW_WRITES = {"AccessShare", "RowShare", "RowExclusive"}
_COMPATIBLE_MODES = {
    "AccessShare": {
        *_READS_AND_ROW_WRITES,
        *("ShareUpdateExclusive", "Share", "ShareRowExclusive", "Exclusive"),
    },
    "RowShare": {*_READS_AND_ROW_WRITES, "ShareUpdateExclusive", "Share", "ShareRowExclusive"},
    "RowExclusive": {*_READS_AND_ROW_WRITES, "ShareUpdateExclusive"},
    "ShareUpdateExclusive": _READS_AND_ROW_WRITES,
    "Share": {"AccessShare", "RowShare", "Share"},
    "ShareRowExclusive": {"AccessShare", "RowShare"},
    "Exclusive": {"AccessShare"},
    "AccessExclusive": set(),
}


class PendingQuery(Protocol):
    """A connection that has sent a statement, and has not received its result yet."""

    @property
    def pid(self) -> int:
        """The process id of the backend that runs the statement."""

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when `receive` has input."""

    def receive(self) -> object | None:
        """Return the result without blocking, or None if the statement is still running."""


class WaitGraph(NamedTuple):
    """Who waits for whom on locks, by process id."""

    locks: dict[int, str]
    """The tag of the lock that each waiter requests."""
    blockers: dict[int, set[int]]
    """The lock's holders, and those ahead in its queue."""
    holders: dict[int, set[int]]

    def find_cycle_members(self, pid: int) -> set[int]:
        return wait_graph.find_cycle_members(pid, lambda waiter: self.blockers.get(waiter, ()))

    def is_deadlocked(self, pid: int) -> bool:
        """Return whether `pid` is on a cycle that the server cannot break by reordering a queue."""
        members = self.find_cycle_members(pid)
        return wait_graph.has_cycle_among(members, lambda waiter: self.holders.get(waiter, ()))


class LockMonitor:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def wait_until_quiescent[Sender: PendingQuery](
        self,
        senders: Iterable[Sender],
        is_session_backend: Callable[[int], bool],
        seconds: float,
        likely_blocked: Collection[Sender] = (),
    ) -> tuple[dict[Sender, object], dict[Sender, set[int]]]:
        """Wait until each sender has a result, or is blocked by a session's backend.

        Return the results in order of arrival, and the blockers of the other `senders`. A wait for
        an unrelated backend, such as autovacuum, counts as running. `seconds` is the timeout.
        """
        in_flight = list(senders)
        results: dict[Sender, object] = {}
        deadline = time.monotonic() + seconds
        poll_seconds = 0.0
        while in_flight:
            expects_result = any(sender not in likely_blocked for sender in in_flight)
            poll_seconds = max(
                poll_seconds, _DEFAULT_POLL_SECONDS if expects_result else _MIN_POLL_SECONDS
            )
            readable = _wait_until_readable(in_flight, poll_seconds)
            for sender in readable:
                if (result := sender.receive()) is not None:
                    results[sender] = result
                    in_flight.remove(sender)
            if readable:
                poll_seconds = 0
            elif blockers := self.get_blockers(
                [sender.pid for sender in in_flight], is_session_backend
            ):
                # A sender may have sent notices after the poll, and then blocked.
                if not _wait_until_readable(in_flight, 0):
                    return results, dict(zip(in_flight, blockers, strict=True))
            else:
                poll_seconds = min(2 * poll_seconds, _MAX_POLL_SECONDS)
            if in_flight and time.monotonic() > deadline:
                raise QueryTimeoutError(
                    f"A statement neither ended nor blocked within {seconds:g} s."
                )
        return results, {}

    def get_requested_locks(self, pids: Iterable[int]) -> dict[int, str]:
        """Return the lock tag and mode that each waiter in `pids` requests, in linear time."""
        rows = self.connection.execute_prepared(_REQUESTED_LOCKS_QUERY, format_array(pids))
        return {int(str(pid)): str(lock) for pid, lock in rows}

    def get_wait_graph(self, pids: Iterable[int]) -> WaitGraph:
        waits = WaitGraph({}, {}, {})
        for waiter, lock, requested, blocker, held in self.connection.execute_prepared(
            _WAITS_QUERY, format_array(pids)
        ):
            pid, blocker_pid = int(str(waiter)), int(str(blocker))
            waits.locks[pid] = str(lock)
            waits.blockers.setdefault(pid, set()).add(blocker_pid)
            modes = {mode.removesuffix("Lock") for mode in str(held).split()}
            if not modes <= _COMPATIBLE_MODES[str(requested).removesuffix("Lock")]:
                waits.holders.setdefault(pid, set()).add(blocker_pid)
        return waits

    def cancel(self, pids: Iterable[int]) -> None:
        """Make the running statements of `pids` fail with QUERY_CANCELED."""
        self.connection.execute_prepared(
            "SELECT pg_cancel_backend(pid) FROM unnest($1::int[]) pid", format_array(pids)
        )

    def get_blockers(
        self, pids: Sequence[int], is_session_backend: Callable[[int], bool]
    ) -> list[set[int]] | None:
        """Return the blockers of each of `pids`, or None unless all of them are blocked."""
        # One waiter may wake another between two readings, so several are each read twice.
        queried_pids = [*pids, *pids] if len(pids) > 1 else pids
        rows = self.connection.execute_prepared(_BLOCKERS_QUERY, format_array(queried_pids))
        blockers = [set(filter(is_session_backend, map(int, str(row[0]).split()))) for row in rows]
        first, second = blockers[: len(pids)], blockers[-len(pids) :]
        return first if first == second and all(first) else None


def _wait_until_readable[Sender: PendingQuery](
    senders: list[Sender], seconds: float
) -> list[Sender]:
    """Use select() for its sub-millisecond timeout, and poll() for descriptors beyond its range."""
    if max(sender.fileno() for sender in senders) < _FD_SETSIZE:
        return select.select(senders, [], [], seconds)[0]
    poller = select.poll()
    for sender in senders:
        poller.register(sender, select.POLLIN)
    ready = dict(poller.poll(seconds * 1000))
    return [sender for sender in senders if sender.fileno() in ready]
