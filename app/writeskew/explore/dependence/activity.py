"""The record of one step, from which its access set is computed if the search has not seen it."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from writeskew.explore.dependence.access_set import AccessSet, TableAccess
from writeskew.explore.dependence.profile import (
    EFFECTS,
    RANDOM,
    TRANSACTION_CLOCK,
    Feature,
    StatementProfile,
)
from writeskew.explore.dependence.rows import (
    ADVISORY_LOCKS,
    Lock,
    Read,
    RowSet,
    create_advisory_lock,
    may_overlap,
    project_rows,
)
from writeskew.explore.dependence.segment import Segment
from writeskew.explore.dependence.ssi import SsiAccess, find_read_relations, find_written_relations
from writeskew.explore.dependence.workload import Workload
from writeskew.sql.query_analysis import LockMode
from writeskew.sql.statement_kind import StatementKind

READ_COMMITTED, SERIALIZABLE = "read committed", "serializable"
_OPAQUE_PROCEDURE = Feature.OPAQUE | Feature.ENDS_TRANSACTION
_INVARIANTS = "invariants"
"""A source that orders the steps whose intermediate states an invariant can see."""


@dataclass(eq=False)
class Transaction:
    isolation: str | None = None
    """As PostgreSQL spells it. None until it is known."""
    session: int | None = None
    """The index of the session that has sent its latest step."""
    is_implicit: bool = False
    """It was injected around a statement that would have committed by itself."""
    has_steps: bool = False
    has_snapshot: bool = False
    has_savepoint: bool = False
    innermost_savepoint: str = ""
    """Its name, if that is known."""
    has_failed: bool = False
    has_released_locks: bool = False
    """By a partial rollback, which may have undone its writes, or by a procedure's commit."""
    has_unreported_writes: bool = False
    is_committing: bool = False
    """The client has sent COMMIT, so any further statement is an injected one."""
    has_deferred_work: bool = False
    """Its COMMIT may run deferred triggers, which no earlier step has run in its place."""
    segments: list[Segment] = field(default_factory=list)
    features: Feature = Feature.NONE
    key_locks: list[Lock] = field(default_factory=list)
    """Row locks that it is certain to hold, whereas `iter_locks` may name too many."""
    relation_oids: set[int] = field(default_factory=set)
    """Those of all its statements. `locked_oids` has those of its LOCK statements."""
    locked_oids: set[int] = field(default_factory=set)
    missed_commits: list[Transaction] = field(default_factory=list)
    """Those that have committed since the oldest snapshot that it still uses."""
    scanned_relations: frozenset[int] = frozenset()
    """If it is SERIALIZABLE, those of which it is known to have visited every row version."""

    def forget_held_locks(self) -> None:
        self.key_locks.clear()
        self.has_released_locks = True

    @property
    def keeps_snapshot(self) -> bool:
        return self.isolation in ("repeatable read", SERIALIZABLE)

    @property
    def has_writes(self) -> bool:
        is_unknown = self.has_unreported_writes or Feature.CHANGES_SCHEMA in self.features
        return is_unknown or any(segment.row_messages for segment in self.segments)

    @property
    def may_be_pivot(self) -> bool:
        """It has written, and has read a table that a concurrent commit has changed."""
        commits = (each for each in self.missed_commits if each.isolation == SERIALIZABLE)
        missed = find_written_relations(segment for each in commits for segment in each.segments)
        return bool(
            missed
            and find_written_relations(self.segments)
            and missed & find_read_relations(self.segments)
        )

    def has_written(self, read: Read, before: Segment | None = None) -> bool:
        """Return whether it has written a new row version that `read` may select."""
        return any(
            relation.oid == read.relation and new is not None and may_overlap(read.rows, new)
            for segment in takewhile(lambda each: each is not before, self.segments)
            for relation, _, new in segment.changes
        )

    def build_deferred_profile(self, check: StatementProfile) -> StatementProfile:
        """Return the profile of `check`, a SET CONSTRAINTS or COMMIT, with its triggers."""
        profile = StatementProfile(check.kind, features=check.features | self.features)
        profile.features &= ~Feature.LOCKS_TABLES
        profile.relation_oids = {*self.relation_oids}
        for statement in dict.fromkeys(segment.statement for segment in self.segments):
            if Feature.HAS_DEFERRED_TRIGGER in statement.features:
                profile.calls_routine = True
                profile.routine_statements |= statement.routine_statements
                profile.routine_lines |= statement.routine_lines
                profile.handled_conditions |= statement.handled_conditions
        return profile

    def iter_locks(self) -> Iterator[Lock]:
        """Yield the locks that its end may release."""
        locks = [
            lock
            for segment in self.segments
            for lock in segment.locks
            if not (segment.statement.has_only_session_lock and lock.resource == ADVISORY_LOCKS)
        ]
        yield from self.drop_own_parent_locks(locks)

    def drop_own_parent_locks(self, locks: Sequence[Lock]) -> Sequence[Lock]:
        """Return `locks` without any KEY SHARE on a row that it has written, which adds nothing."""
        parents = {each.resource for each in locks if each.mode is LockMode.KEY_SHARE}
        if self.has_released_locks or all(isinstance(each, tuple) for each in parents):
            return locks
        keys = {
            (relation.oid, LockMode.KEY_SHARE, *project_rows(new, key.parent_columns).items())
            for segment in self.segments
            for relation, _, new in segment.changes
            for key in relation.referenced_by
            if new and new.keys() >= {*key.parent_columns}
        }
        return [each for each in locks if (*each[:2], *each.rows.items()) not in keys]


class Release(NamedTuple):
    """A transaction has ended, or has rolled back in part."""

    transaction: Transaction
    is_commit: bool = False


@dataclass(eq=False)
class Activity:
    segments: list[tuple[Segment, Transaction]] = field(default_factory=list)
    releases: list[Release] = field(default_factory=list)
    rechecked: list[Transaction] = field(default_factory=list)
    """Those whose deferred constraints were checked."""
    sources: set[Hashable] = field(default_factory=set)
    queries: list[str] = field(default_factory=list)
    """All that was sent."""
    has_pauses: bool = False
    takes_snapshot: bool = False
    releases_session_locks: bool = False
    has_effect: bool = False
    changes_client_state: bool = False
    """It changed a variable of the application that an invariant reads."""
    is_opaque: bool = False
    awaited: Lock | None = None
    """If the step is a redundant wait, the lock that it requests."""

    @property
    def changes_visible_state(self) -> bool:
        return (
            self.has_effect
            or self.changes_client_state
            or any(is_commit and transaction.has_writes for transaction, is_commit in self.releases)
            or any(segment.statement.is_opaque for segment, _ in self.segments)
            or any(_OPAQUE_PROCEDURE in transaction.features for _, transaction in self.segments)
            or any(
                is_commit and Feature.OPAQUE in each.features for each, is_commit in self.releases
            )
        )

    @property
    def is_plain_statement(self) -> bool:
        """It was one whole statement, which neither failed nor ended its transaction."""
        is_plain = not (self.has_pauses or self.releases or self.has_effect or self.is_opaque)
        return (
            is_plain
            and len(self.queries) == len(self.segments) == 1
            and (
                self.segments[0][0].statement.kind is StatementKind.QUERY
                and not self.segments[0][0].is_interrupted
            )
        )

    def add_full_scans(self, relations: frozenset[int]) -> None:
        for _, transaction in self.segments[-1:]:
            transaction.scanned_relations |= relations

    def has_same_values(self, other: Activity) -> bool:
        return [*map(_get_inputs, self.segments)] == [*map(_get_inputs, other.segments)]

    def iter_values(self) -> Iterator[frozenset[str]]:
        return (values for segment, _ in self.segments for values in segment.iter_values())


class AccessSetBuilder:
    """`invariant_relations` are those that the invariants read. None stands for all."""

    def __init__(self, workload: Workload, invariant_relations: Collection[int] | None) -> None:
        self._workload = workload
        self._invariant_relations = invariant_relations
        self._aliases: dict[str, set[str]] = {}

    def start_execution(self) -> None:
        self._aliases.clear()

    def add_aliases(self, replayed: Activity, recorded: Activity) -> None:
        """Let each fresh value in `replayed`, such as a UUID, also stand for that in `recorded`.

        The search compares new access sets with those that earlier executions have recorded.
        """
        if not replayed.has_same_values(recorded):
            for new, old in zip(replayed.iter_values(), recorded.iter_values(), strict=False):
                for value in new - old:
                    self._aliases.setdefault(value, set()).update(old - new)

    def build_access_set(self, activity: Activity) -> AccessSet:
        workload = self._workload
        reads: list[Read] = []
        committed: list[Read] = []
        acquired: list[Lock] = []
        tried: list[Lock] = []
        released: list[Lock] = []
        sources = set(activity.sources)
        for segment, transaction in activity.segments:
            checks = (read for part in segment.parts for read in part.referential_reads)
            reads += checks if transaction.keeps_snapshot else segment.reads
            acquired += transaction.drop_own_parent_locks(segment.locks)
            tried += segment.tried_locks
            for part in segment.drawing_parts:
                has_drawn = part is segment.part and segment.writes_computed_row
                for each in workload.get_ordered_sources(part):
                    if isinstance(each, tuple):  # A row gets its position when it is written.
                        sources |= {each} if each[0] in segment.written_relations else set()
                    elif each in part.sources or not has_drawn:
                        sources.add(each)
        retained = _find_retained_locks(activity)
        acquired = [each for each in acquired if not any(held.includes(each) for held in retained)]
        for transaction in activity.rechecked:
            acquired += transaction.iter_locks()
            parts = {part: None for segment in transaction.segments for part in segment.parts}
            reads += (read for part in parts for read in part.referential_reads)
        for transaction, is_commit in activity.releases:
            released += transaction.iter_locks()
            for change in (c for each in transaction.segments for c in each.changes if is_commit):
                oid = change.relation.oid
                committed += (Read(oid, rows) for rows in change[1:] if rows is not None)
                # The check of a foreign key finds a new parent only after its commit.
                released += [Lock(oid, LockMode.UPDATE, change.new or {})] * (change.old is None)
        if activity.releases_session_locks:
            released.append(create_advisory_lock(None))
        if EFFECTS in sources:
            effects = workload.catalog.find_relations("effects", "writeskew")
            committed += (Read(relation.oid, {}) for relation in effects)
        visible = self._invariant_relations
        is_visible = any(visible is None or version.relation in visible for version in committed)
        tables = _build_table_access(activity)
        may_block_rule = tables.locked and (visible is None or tables.locked.intersection(visible))
        if is_visible or may_block_rule or activity.changes_client_state:
            sources.add(_INVARIANTS)
        return AccessSet(
            self._is_opaque(activity),
            self._widen(reads),
            activity.takes_snapshot,
            self._widen(acquired),
            self._widen(tried),
            self._widen(released),
            self._widen(committed),
            frozenset(sources - {TRANSACTION_CLOCK, RANDOM}),
            _build_ssi_access(activity),
            retained,
            activity.awaited,
            tables,
        )

    def _is_opaque(self, activity: Activity) -> bool:
        return (
            activity.is_opaque
            or bool(
                self._workload.features
                & (Feature.OBSERVES_EXECUTION_ORDER | Feature.CHANGES_SCHEMA)
            )
            or any(segment.statement.is_opaque for segment, _ in activity.segments)
            or any(_OPAQUE_PROCEDURE in each.features for _, each in activity.segments)
            or any(Feature.OPAQUE in transaction.features for transaction, _ in activity.releases)
        )

    def _widen[Item: (Lock, Read)](self, items: Sequence[Item]) -> Sequence[Item]:
        if not self._aliases:
            return items
        return [item._replace(rows=self._widen_rows(item.rows)) for item in items]

    def _widen_rows(self, rows: RowSet) -> RowSet:
        return {
            column: values.union(*(self._aliases.get(value, ()) for value in values))
            for column, values in rows.items()
        }


def _get_inputs(entry: tuple[Segment, Transaction]) -> object:
    segment, _ = entry
    return segment.statement, segment.part, segment.pauses, segment.end_pause, segment.row_messages


def _find_retained_locks(activity: Activity) -> list[Lock]:
    transactions = {transaction for _, transaction in activity.segments}
    if activity.releases or len(transactions) != 1:
        return []
    return transactions.pop().key_locks[: activity.segments[0][0].held_lock_count]


def _build_table_access(activity: Activity) -> TableAccess:
    tables = TableAccess(set(), set())
    for statement in (segment.statement for segment, _ in activity.segments):
        tables.used.update(statement.relation_oids)
        if Feature.LOCKS_TABLES in statement.features:
            tables.locked.update(statement.relation_oids)
    for transaction, _ in activity.releases:
        tables.used.update(transaction.relation_oids)
        tables.locked.update(transaction.locked_oids)
    return tables


def _build_ssi_access(activity: Activity) -> SsiAccess | None:
    entries = [entry for entry in activity.segments if entry[1].isolation == SERIALIZABLE]
    ends_transaction = any(each.isolation == SERIALIZABLE for each, _ in activity.releases)
    if not (entries or ends_transaction):
        return None
    segments, transactions = [each for each, _ in entries], {each for _, each in entries}
    reads, writes = find_read_relations(segments), find_written_relations(segments)
    may_end = ends_transaction or any(each.may_be_pivot for each in transactions)
    if may_end or len(transactions) > 1:
        return SsiAccess(reads, writes, may_end)
    (transaction,) = transactions
    lasting = [] if transaction.has_released_locks else transaction.segments
    extended = {change.relation.oid for each in lasting for change in each.changes if change.new}
    return SsiAccess(reads, writes, False, transaction.scanned_relations, extended)
