"""What a statement can do, through every view, default, foreign key, trigger and function."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from functools import cached_property
from typing import NamedTuple

from writeskew.explore.dependence.rows import Lock, Read
from writeskew.explore.dependence.table_locks import TableOperation
from writeskew.sql.query_analysis import Operation, QueryAnalysis
from writeskew.sql.statement_kind import StatementKind

# A source hands out values outside any transaction. A sequence's oid is one too.
CLOCK, RANDOM, EFFECTS = "clock", "random", "effects"
TRANSACTION_CLOCK = "transaction clock"
"""now(), which reads CLOCK when the transaction begins."""
ROW_ORDER = ""
"""In place of a column's name, for the physical order of a table's rows."""
_LOCAL_SOURCES = {TRANSACTION_CLOCK, RANDOM}


class Feature(Flag):
    NONE = 0
    OPAQUE = auto()
    """Its reads and locks are not all known."""
    HAS_UNKNOWN_SQL = auto()
    """It runs SQL whose text is not known, as EXECUTE does."""
    OBSERVES_EXECUTION_ORDER = auto()
    CHANGES_SCHEMA = auto()
    REDEFINES_OBJECTS = auto()
    """After it, another statement may do more than the catalog has shown."""
    LOCKS_TABLES = auto()
    """It is a LOCK statement outside any routine."""
    LOCKS_AFTER_SNAPSHOT = auto()
    """It takes a snapshot and then a lock, and can have no pause between them."""
    ENDS_TRANSACTION = auto()
    """A procedure commits or rolls back."""
    HAS_UNORDERED_LIMIT = auto()
    USES_SESSION_STATE = auto()
    PROBES_SETTINGS = auto()
    """It asks for a setting that may not exist. One that has been set and reset does exist."""
    SETS_LOCK_TIMEOUT = auto()
    SETS_SESSION_TIMEOUT = auto()
    """It may enable a timeout by which the server ends the session."""
    OPENS_CURSOR = auto()
    """One of its routines does, perhaps under the name of an earlier DECLARE."""
    TAKES_SESSION_LOCK = auto()
    RELEASES_SESSION_LOCKS = auto()
    HAS_DEFERRED_TRIGGER = auto()
    HAS_DEFERRED_CHECK = auto()
    CHECKS_CONSTRAINTS = auto()
    """It runs the checks and triggers that earlier statements have deferred."""
    HAS_UNREPEATABLE_VALUE = auto()
    """A variable of its routines may differ between two runs of one schedule."""
    READS_STATEMENT_CLOCK = auto()
    """It calls statement_timestamp(), whose value is fixed before its first lock."""


class GeneratedValue(NamedTuple):
    """A value from `source` that is only stored. It matters if a statement observes the column."""

    relation: int
    column: str
    source: Hashable


@dataclass(eq=False)
class StatementProfile:
    """The fields describe the statement itself, without the routines that can be preempted."""

    kind: StatementKind
    accesses: list[TableOperation] = field(default_factory=list)
    """One for each table reference. `add_access` derives `reads` and `operations` from them."""
    reads: list[Read] = field(default_factory=list)
    operations: list[TableOperation] = field(default_factory=list)
    """Those that write or lock rows."""
    advisory_locks: list[Lock] = field(default_factory=list)
    sources: set[Hashable] = field(default_factory=set)
    """Those whose values it uses directly."""
    generated_values: set[GeneratedValue] = field(default_factory=set)
    observed_columns: set[tuple[int, str]] = field(default_factory=set)
    single_row_target: TableOperation | None = None
    """Its operation on the one table that it names, if that affects at most one row."""
    key_lock: Lock | None = None
    """Its lock on that row, if the row is chosen by equalities alone, and no key is assigned."""
    has_unstable_filter: bool = False
    """Some statement assigns a column in the filter of `single_row_target`."""
    variable_query: QueryAnalysis | None = None
    """Its one query, if its pause reports variables."""
    divides_at_sequence: bool = False
    """It sets a sequence, or may call nextval more than once."""
    calls_routine: bool = False
    has_several_snapshots: bool = False
    """It evaluates several queries, as a RAISE with two arguments does."""
    ends_transaction: bool = False
    """It is a COMMIT or a ROLLBACK in a procedure."""
    requires_snapshot: bool = False
    may_change_session: bool = False
    """It is opaque or uses the session's state, so a second run may differ from the first."""
    cursor_name: str = ""
    """Of a DECLARE, which only takes the snapshot for the accesses of each FETCH."""
    features: Feature = Feature.NONE
    """This field and the following ones cover its routines too."""
    routine_statements: dict[tuple[int, int], StatementProfile] = field(default_factory=dict)
    """By the routine's oid, which is 0 for a DO block, and the statement's index."""
    routine_lines: dict[tuple[int, int], int] = field(default_factory=dict)
    relation_oids: set[int] = field(default_factory=set)
    """Those on which it may take a table lock of any mode."""
    handled_conditions: set[str] = field(default_factory=set)
    probed_resources: set[Hashable] = field(default_factory=set)
    """Those that it locks without waiting: with NOWAIT, SKIP LOCKED or a try-lock."""
    clock_intervals: list[float] = field(default_factory=list)
    unshifted_readings: dict[str, float] = field(default_factory=dict)
    """Of the clock, each with the shortest stall that should have moved it."""
    uninstrumented_routines: set[str] = field(default_factory=set)
    instrumentation_observers: set[str] = field(default_factory=set)
    """Names what it uses that would behave differently because of the instrumentation."""

    def add_access(self, access: TableOperation) -> None:
        self.accesses.append(access)
        if access.reference.operation is not Operation.INSERT:
            self.reads.append(Read(access.relation.oid, access.rows))
        if access.reference.takes_locks:
            self.operations.append(access)

    @cached_property
    def locks(self) -> list[Lock]:
        """Every lock that it may take or wait for."""
        row_locks = (lock for each in self.operations for lock in each.iter_locks(each.rows))
        return [*row_locks, *self.advisory_locks]

    @cached_property
    def referential_reads(self) -> list[Read]:
        """Those of its foreign keys, which take a new snapshot at every isolation level."""
        actions = (each for each in self.operations if each.reference.is_referential)
        return [Read(each.relation.oid, each.rows) for each in actions]

    @cached_property
    def is_opaque(self) -> bool:
        return Feature.OPAQUE in self.features

    @cached_property
    def is_atomic(self) -> bool:
        """No other session could tell if the statement were preempted halfway.

        If it takes at most one lock and reads nothing else, a real wait is its only interleaving.
        """
        if self.is_opaque or self.calls_routine or self.divides_at_sequence:
            return False
        has_one_lock = len(self.operations) + len(self.advisory_locks) == 1
        has_one_lock &= not self.locks_after_update()
        is_multi_row = bool(self.operations) and self.single_row_target is None
        return not self.locks or (
            has_one_lock and not self.depends_on_snapshot and not is_multi_row
        )

    def locks_after_update(self, finished: Collection[TableOperation] = ()) -> bool:
        """Return whether a lock with no pause before it may follow the update of a row."""
        own = [
            each
            for each in self.operations
            if not (each.reference.is_referential or each in finished)
        ]
        return any(
            each.closes_foreign_key_cycle
            or any(other is not each and not other.pauses_before_lock for other in own)
            for each in own
            if each.assigned_columns
        )

    @cached_property
    def may_wait(self) -> bool:
        """It takes a lock on something other than a freshly generated key."""
        return any(all(lock.rows.values()) for lock in self.locks)

    @cached_property
    def depends_on_snapshot(self) -> bool:
        """It reads more than one row that it locks by its key, and that row's children.

        Or a commit between its snapshot and its lock has an effect that no wait for it has.
        """
        target = self.single_row_target
        is_plain = target and not (target.reference.skips_locked_rows or self.has_unstable_filter)
        locked = [each.rows for each in self.operations] if is_plain else []
        return any(all(read.rows is not rows for rows in locked) for read in self.reads)

    @cached_property
    def has_accesses(self) -> bool:
        return self.is_opaque or any(
            each.ends_transaction
            or each.reads
            or each.operations
            or each.advisory_locks
            or each.sources - _LOCAL_SOURCES
            for each in self.iter_parts()
        )

    @cached_property
    def has_only_session_lock(self) -> bool:
        """Its one advisory lock function is of the kind that ignores transactions."""
        call_count = sum(len(part.advisory_locks) for part in self.iter_parts())
        return call_count == 1 and Feature.TAKES_SESSION_LOCK in self.features

    @cached_property
    def may_race_on_insert(self) -> bool:
        operations = (operation for part in self.iter_parts() for operation in part.operations)
        return self.is_opaque or any(
            each.non_arbiter_keys or any(key.is_exclusion for key in each.relation.unique_keys)
            for each in operations
        )

    @cached_property
    def fetch_profile(self) -> StatementProfile:
        """If it is a DECLARE, that of a FETCH or a MOVE, whose row count does not prove a lock."""
        return replace(self, cursor_name="", key_lock=None, requires_snapshot=False)

    def iter_parts(self) -> Iterator[StatementProfile]:
        """Yield the statement itself, and each statement of the routines that it can reach."""
        yield self
        yield from self.routine_statements.values()
