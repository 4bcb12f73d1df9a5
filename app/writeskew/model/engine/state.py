"""The state of the model database, and its snapshots (GetTransactionSnapshot).

Every write in a race is an increment: of a table's row count, or of a counter in one row. A
transaction accesses one customer. So a customer's committed data is a short tuple of counters. A
commit replaces the tuple, and a snapshot is a reference to an earlier tuple:

    committed   credits 1 ---------- T2 commits ---------- credits 2
    T1, READ COMMITTED     counts 1                        counts 2   (reads the latest tuple)
    T1, REPEATABLE READ    counts 1                        counts 1   (reads its snapshot)

A row was updated concurrently if and only if its counter differs from the snapshot's.
Sessions refer to each other by number and hold only immutable values, so the search can copy and
compare states cheaply.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count
from typing import Any, Final, Literal, Self

from writeskew.errors import WriteskewError

LEDGER = 0
"""The first table, whose rows the invariant counts: credits, or effects."""

# A table is the index of its counter in a customer's tuple. Two more counters follow it.
KEY_UPDATES = 1
"""Counts updates made under FOR UPDATE, the only ones that conflict with FOR KEY SHARE."""
MIN_ID_ROWS = 2
"""Counts the rows that have each, at some time, been the committed row with the lowest id."""
COUNTERS_PER_TABLE = 3

ENTRIES_PER_UNIT = 16
"""Searching or copying this many entries of a queue is charged as one unit of work."""

PredicateLockTarget = int | tuple[int, int, int]
"""The object of a SIREAD lock: a customer's ledger rows, or (table, customer, row version)."""

Counters = tuple[int, ...]

Waiters = deque[int]
"""The numbers of waiting sessions."""


class Blocked(Enum):
    """The result of an operation that must wait. It is called again after the session is woken."""

    WAIT = auto()


WAIT: Final = Blocked.WAIT


ResultOrSqlstate = int | str
"""The result of a completed statement, or the SQLSTATE of a failed one."""


class SqlError(WriteskewError):
    """Raised with the SQLSTATE as its one argument."""

    @property
    def sqlstate(self) -> str:
        return str(self.args[0])


class WorkLimitError(WriteskewError):
    """`DatabaseState.remaining_work` is exhausted."""


@dataclass(slots=True, eq=False)
class LockTag:
    """Identifies a lockable object or an index entry. Obtain it from `DatabaseState.tags`."""

    kind: Literal["advisory", "table", "row", "tuple", "key", "index"]
    """"tuple" is the tuple lock of one row version. "key" is unique, and "index" is not."""
    table: int
    customer: int
    object_id: int = 0
    """Identifies the row or key within the customer's. For a tuple lock, the row version."""
    row: LockTag | None = None
    """The row that a tuple lock belongs to."""


class LockTagCache(dict[tuple[Any, ...], LockTag]):
    """Interns tags by their fields, so that they are hashed and compared by identity.

    One row wait looks up its tag about 30 times, and a tuple would be hashed each time.
    """

    def __missing__(self, fields: tuple[Any, ...]) -> LockTag:
        new_tag = LockTag(*fields)  # A key may leave out the fields that have their defaults.
        tag = self.setdefault(
            (new_tag.kind, new_tag.table, new_tag.customer, new_tag.object_id, new_tag.row), new_tag
        )
        self[fields] = tag
        return tag


@dataclass(slots=True, eq=False)
class ModelSession:
    """One connection and its open transaction."""

    number: int
    customer: int
    xid: int = 0
    """The transaction id. A waiter waits for the holders of a shared row lock in xid order."""
    snapshot: Counters | None = None
    """None under READ COMMITTED, where each statement sees the latest commit."""

    writes: tuple[int, ...] = ()
    """The counters that a commit will increment."""
    entries: tuple[LockTag, ...] = ()
    """Index entries that a commit will publish."""
    new_row: tuple[int, int] | None = None
    """The table and id of the row being inserted. Set only if the order of ids matters."""
    written_tags: tuple[LockTag, ...] = ()
    """The rows and unique keys that the transaction has written and not yet committed."""
    held_locks: tuple[LockTag, ...] = ()
    """The locks that are released when the transaction ends."""
    session_lock: LockTag | None = None
    parent_version: int = 0
    """The row version that its foreign key check locked. The lock covers later versions too."""

    awaited_tag: LockTag | None = None
    """The lock that the session is blocked on."""
    requested_mode: int = 0
    """The mode in which it requested `awaited_tag`."""
    wait_sequence: int = 0
    """Orders waiters by arrival. Set when a statement first blocks, and 0 if none is blocked."""
    blockers: tuple[tuple[int, int], ...] = ()
    """The (xid, session number) of each row lock holder that it must still wait for."""
    tuple_lock: LockTag | None = None
    """The tuple lock that it holds or awaits, which is its position in a row's queue."""
    needs_latest_version: bool = False
    """The row version that it waited for was superseded, so it follows the update chain."""
    pending_version: int = 0
    """The uncommitted row version at the time its SELECT ... FOR last examined the row."""
    has_found_row: bool = False
    """The blocked statement has completed its scan."""

    snapshot_commit_seq: int | None = None
    """Under SERIALIZABLE, the value of `DatabaseState.last_commit_seq` at its snapshot."""
    siread_targets: tuple[PredicateLockTarget, ...] = ()
    written_targets: tuple[PredicateLockTarget, ...] = ()
    conflict_out: int = 0
    """The lowest commit sequence number among its outgoing rw-conflicts, or 0."""
    is_doomed: bool = False
    """SSI has chosen the transaction as a victim, and it has not yet received the error."""

    def copy(self) -> Self:
        return replace(self)


class TargetAccesses:
    """The readers and writers of one target. Sessions listed are open, serializable, not doomed."""

    def __init__(self) -> None:
        self.readers: dict[int, int] = {}
        """The sequence number of each reader's first scan."""
        self.writers: dict[int, int] = {}
        """The sequence number of each writer's first write."""
        self.readers_without_conflict: dict[int, int] = {}
        """The subset of `readers` that has no conflict out, in scan order."""
        self.writers_with_conflict: set[int] = set()
        self.commits: list[tuple[int, int]] = []
        """The commit sequence number and write sequence number of each committed writer."""
        self.last_commit_with_conflict = (0, 0)
        self.last_reader_commit_seq = 0
        """The highest commit sequence number that a committed reader does not precede."""

    def copy(self) -> TargetAccesses:
        clone = TargetAccesses()
        clone.readers = self.readers.copy()
        clone.writers = self.writers.copy()
        clone.readers_without_conflict = self.readers_without_conflict.copy()
        clone.writers_with_conflict = self.writers_with_conflict.copy()
        clone.commits = self.commits.copy()
        clone.last_commit_with_conflict = self.last_commit_with_conflict
        clone.last_reader_commit_seq = self.last_reader_commit_seq
        return clone


class DatabaseState:
    def __init__(self, data: dict[int, Counters], work: int) -> None:
        self.data = data
        """Each customer's committed counters."""
        self.sessions: dict[int, ModelSession] = {}
        self.entries: dict[LockTag, int] = {}
        """Committed index entries, each with its table's counter just after that commit."""
        self.min_row_ids: dict[int, int] = {}

        self.tags = LockTagCache()
        self.holders: dict[LockTag, dict[int, int]] = {}
        """For each lock, the modes that each session holds."""
        self.shared_modes: dict[LockTag, int] = {}
        """For a lock with several holders, a superset of their modes, which avoids a scan."""
        self.queues: dict[LockTag, Waiters] = {}
        """For each lock, its waiters in grant order."""
        self.queued_modes: dict[LockTag, int] = {}
        """For each queue, a superset of the requested modes."""
        self.uncommitted_writers: dict[LockTag, int] = {}
        self.unqueued_waiters: dict[LockTag, Waiters] = {}
        """For each row or key, the sessions that wait for its writer with no queue, by arrival."""
        self.transaction_waiters: dict[int, tuple[int, ...]] = {}
        """For each session, the sessions that wait for its transaction to end."""

        self.has_woken_waiters = False
        """A woken session has not yet continued its statement."""
        self.woken: Waiters = deque()
        self.ready: Waiters = deque()
        """The woken sessions that have no remaining blocker, by arrival."""
        self.released_tags: tuple[LockTag, ...] = ()
        """The rows and keys whose writer has ended and which have unqueued waiters."""
        self.new_waits: list[int] | None = None
        """A caller with timers assigns a list, which receives each session that starts a wait."""

        self.accesses: defaultdict[PredicateLockTarget, TargetAccesses] = defaultdict(
            TargetAccesses
        )
        self.last_commit_seq = 0

        self.next_sequence = count(1).__next__
        """Returns the next value of a monotonic counter, which orders events."""
        self.remaining_work = work
        """Charged by the few operations whose cost grows with the number of sessions."""

    def get_wait_sequence(self, number: int) -> int:
        return self.sessions[number].wait_sequence

    def assign_xid(self, session: ModelSession) -> None:
        """Assign an xid to `session` at its first write or row lock."""
        session.xid = session.xid or self.next_sequence()

    def charge(self, work: int) -> None:
        """Consume `work` units. One unit is about the cost of visiting one session."""
        self.remaining_work -= work
        if self.remaining_work < 0:
            raise WorkLimitError

    def copy(self) -> Self:
        """Return a copy that shares only `tags` and `next_sequence`, which affect no result.

        `woken` must be empty: see `ModelDatabase.iter_woken_waiters`.
        """
        clone = object.__new__(type(self))
        clone.__dict__ = self.__dict__.copy()
        clone.data = self.data.copy()
        clone.sessions = {number: session.copy() for number, session in self.sessions.items()}
        clone.entries = self.entries.copy()
        clone.min_row_ids = self.min_row_ids.copy()
        clone.holders = {tag: holders.copy() for tag, holders in self.holders.items()}
        clone.shared_modes = self.shared_modes.copy()
        clone.queues = {tag: queue.copy() for tag, queue in self.queues.items()}
        clone.queued_modes = self.queued_modes.copy()
        clone.uncommitted_writers = self.uncommitted_writers.copy()
        clone.unqueued_waiters = {
            tag: waiters.copy() for tag, waiters in self.unqueued_waiters.items()
        }
        clone.transaction_waiters = self.transaction_waiters.copy()
        clone.woken = deque()
        clone.ready = self.ready.copy()
        clone.accesses = defaultdict(TargetAccesses)
        for target, access in self.accesses.items():
            clone.accesses[target] = access.copy()
        return clone
