"""The locks that a statement takes and then loses by its own error, with no pause between.

A waiter cannot tell that they were held. NOWAIT, SKIP LOCKED and a try-lock can.
"""

from collections.abc import Iterator

from writeskew.explore.dependence.activity import Transaction
from writeskew.explore.dependence.rows import Lock
from writeskew.explore.dependence.segment import Segment
from writeskew.sql.query_analysis import LockMode

_WITHOUT_LOCK = ("40", "55P03", "57014", "P0002")
"""The lock was refused, or INTO STRICT has found no row."""
_FOREIGN_KEY_VIOLATION = "23503"
_AFTER_ROW_WRITE = ("23505", "23P01", _FOREIGN_KEY_VIOLATION)


def iter_transient_locks(
    transaction: Transaction, segment: Segment, sqlstate: str
) -> Iterator[Lock]:
    """Yield those of `segment`, which has failed with `sqlstate`, that `transaction` lacked."""
    operations = segment.part.operations
    # An UPDATE evaluates its values and its CHECK constraints before it locks the row.
    has_failed_early = (
        bool(operations)
        and all(each.pauses_before_lock for each in operations)
        and not (segment.row_messages or sqlstate in _AFTER_ROW_WRITE)
    )
    if has_failed_early or sqlstate.startswith(_WITHOUT_LOCK):
        return
    earlier = [*transaction.iter_locks()]
    # One foreign key may have locked its parent before the next one has failed.
    has_parent_lock = sqlstate == _FOREIGN_KEY_VIOLATION and (
        len(segment.changes) > 1 or any(len(each.relation.foreign_keys) > 1 for each in operations)
    )
    for lock in segment.locks:
        is_reached = lock.mode is not LockMode.KEY_SHARE or has_parent_lock
        strongest = lock._replace(mode=LockMode.UPDATE)
        if is_reached and not any(map(strongest.conflicts_with, earlier)):
            yield lock
