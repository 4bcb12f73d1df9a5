"""When the order of two steps of SERIALIZABLE transactions can decide a serialization failure.

The server records a conflict from each reader to each concurrent writer of what it reads. It fails
a *pivot*: a transaction with a conflict in, and a conflict out to one that has committed. Between
other transactions, the order of a read and a write only decides whether a conflict is recorded.
"""

from collections.abc import Hashable, Iterable, Sequence, Set
from typing import NamedTuple

from writeskew.explore.dependence.segment import Segment


class SsiAccess(NamedTuple):
    """By relation, since a predicate lock may cover more rows than its scan selects."""

    reads: Set[Hashable]
    writes: Set[int]
    may_end_transaction: bool
    """Its transaction ends, or may be a pivot, which a step of any other can fail."""
    scanned: Set[int] = frozenset()
    """Those of which its transaction has so far visited every row version."""
    extended: Set[int] = frozenset()
    """Those to which its transaction has so far added a row version."""

    def conflicts_with(self, other: SsiAccess) -> bool:
        return (
            self.may_end_transaction
            or other.may_end_transaction
            or self._may_add_conflict(other)
            or other._may_add_conflict(self)
        )

    def _may_add_conflict(self, writer: SsiAccess) -> bool:
        # A full scan and a new row version conflict in either order, and one conflict suffices.
        is_certain = not self.scanned.isdisjoint(writer.extended)
        return not (is_certain or self.reads.isdisjoint(writer.writes))


def find_read_relations(segments: Sequence[Segment]) -> set[Hashable]:
    # A scan goes on after a pause. A row lock reads its row, and ON CONFLICT reads its key.
    scans = (each for each in segments if not each.only_takes_snapshot)
    reads: set[Hashable] = {
        read.relation for each in scans for read in (*each.reads, *each.part.reads)
    }
    reads.update(lock.resource for each in segments for lock in each.locks)
    operations = (op for each in segments for part in each.parts for op in part.operations)
    reads.update(each.relation.oid for each in operations if each.reference.has_on_conflict)
    return reads


def find_written_relations(segments: Iterable[Segment]) -> set[int]:
    return {oid for each in segments for oid in each.written_relations}
