"""What a step touched, and whether two steps are dependent."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from writeskew.explore.dependence.rows import (
    Lock,
    Read,
    RowIndex,
    RowSet,
    index_rows,
    may_overlap,
    merge_rows,
)
from writeskew.explore.dependence.ssi import SsiAccess
from writeskew.sql.query_analysis import LockMode


class TableAccess(NamedTuple):
    """The tables whose locks a step may take or release: in any way, and by a LOCK statement."""

    used: set[int]
    locked: set[int]

    def conflicts_with(self, other: TableAccess) -> bool:
        return not (self.locked.isdisjoint(other.used) and other.locked.isdisjoint(self.used))


@dataclass(frozen=True, eq=False)
class AccessSet:
    is_opaque: bool = False
    reads: Sequence[Read] = ()
    """Under a new snapshot."""
    takes_snapshot: bool = False
    """It fixes what every later statement of its transaction reads."""
    acquired: Sequence[Lock] = ()
    """Locks that it may have taken or waited for."""
    tried: Sequence[Lock] = ()
    """Further ones that it would have taken, had they been free."""
    released: Sequence[Lock] = ()
    committed: Sequence[Read] = ()
    """The old and new versions of the rows whose changes it made visible."""
    sources: frozenset[Hashable] = frozenset()
    ssi: SsiAccess | None = None
    retained: Sequence[Lock] = ()
    """Row locks that its transaction is certain to hold both before and after it."""
    awaited: Lock | None = None
    """If it is a redundant wait, the lock that it requests."""
    tables: TableAccess = field(default_factory=lambda: TableAccess(set(), set()))

    @cached_property
    def visible_rows(self) -> Mapping[Hashable, RowIndex]:
        """What another step can run into: locks by resource and mode, and commits by relation."""
        locks = (
            ((each.resource, each.mode), each.rows) for each in (*self.acquired, *self.released)
        )
        return index_rows([*locks, *self.committed])

    @cached_property
    def probed_rows(self) -> Mapping[Hashable, Sequence[RowSet]]:
        """The rows that affect it, under the keys of another step's `visible_rows`."""
        probes: dict[Hashable, list[RowSet]] = {}
        for relation, rows in self.reads:
            probes.setdefault(relation, []).append(rows)
        for resource, mode, rows in (*self.acquired, *self.tried):
            for other_mode in range(LockMode.UPDATE - mode, LockMode.UPDATE + 1):
                probes.setdefault((resource, other_mode), []).append(rows)
        return probes

    @cached_property
    def footprint(self) -> Mapping[Hashable, RowSet]:
        """By resource, a superset of the rows that it reads, locks or commits."""
        locks = (*self.acquired, *self.tried, *self.released)
        locked = ((each.resource, each.rows) for each in locks)
        return merge_rows([*locked, *self.reads, *self.committed])

    def may_share_rows(self, other: AccessSet) -> bool:
        """Rule out most pairs cheaply, as each row of a batch is compared with each of another."""
        footprint = other.footprint
        for resource, rows in self.footprint.items():
            if resource in footprint and may_overlap(rows, footprint[resource]):
                return True
        return self.takes_snapshot or other.takes_snapshot

    def find_committed(self, read: Read) -> Read | None:
        """Return a row version that this step committed, and that `read` may select."""
        index = self.visible_rows.get(read.relation)
        rows = index.find_overlap(read.rows) if index else None
        return None if rows is None else Read(read.relation, rows)

    def is_affected_by(self, other: AccessSet) -> bool:
        """Return whether its result can depend on whether `other` has been executed."""
        if self.takes_snapshot and other.committed:
            return True
        probes, visible = self.probed_rows, other.visible_rows
        for key in probes.keys() & visible.keys():
            if any(visible[key].find_overlap(rows) is not None for rows in probes[key]):
                return True
        return False

    def waits_throughout(self, other: AccessSet) -> bool:
        """Return whether it is a wait that `other` neither causes nor ends."""
        return bool(self.awaited and any(lock.covers(self.awaited) for lock in other.retained))


def are_dependent(first: AccessSet, second: AccessSet) -> bool:
    if first.is_opaque or second.is_opaque or first.tables.conflicts_with(second.tables):
        return True
    if first.waits_throughout(second) or second.waits_throughout(first):
        return False
    return (
        not first.sources.isdisjoint(second.sources)
        or bool(first.ssi and second.ssi and first.ssi.conflicts_with(second.ssi))
        or (
            first.may_share_rows(second)
            and (first.is_affected_by(second) or second.is_affected_by(first))
        )
    )
