"""When a statement that waits for a lock ends as if it had been sent after the lock's release.

Under READ COMMITTED that holds for a lone advisory lock, and for a row that is locked by its key,
unless some statement of the workload can tell the two apart:

- One that deletes the row or changes a column of the filter. The waiter follows the row's versions,
  and keeps the lock of a row that no longer matches.
- One that takes a shared advisory lock, and would queue behind the waiter.
- LOCK or an opaque one, which may request a table lock that the waiter holds.
"""

from collections.abc import Hashable

from writeskew.explore.dependence.profile import Feature, StatementProfile
from writeskew.explore.dependence.rows import ADVISORY_LOCKS, Lock
from writeskew.sql.query_analysis import LockMode, Operation

_ANY_LOCK = "any lock"


class WaitEquivalence:
    def __init__(self) -> None:
        self._excluded: set[Hashable] = set()
        self._relied_on: set[Hashable] = set()

    def add_profile(self, profile: StatementProfile) -> bool:
        """Learn from `profile`. Return whether it refutes an earlier answer of `holds_for`."""
        may_lock_table = profile.features & (Feature.OPAQUE | Feature.LOCKS_TABLES)
        excluded: set[Hashable] = {_ANY_LOCK} if may_lock_table else set()
        for part in profile.iter_parts():
            if any(lock.mode is LockMode.SHARE for lock in part.advisory_locks):
                excluded.add(ADVISORY_LOCKS)
            for each in part.operations:
                is_delete = each.reference.operation is Operation.DELETE
                columns = each.relation.columns if is_delete else each.assigned_columns
                excluded.update((each.relation.oid, column) for column in columns)
        is_refuted = not self._relied_on.isdisjoint(excluded - self._excluded)
        self._excluded |= excluded
        return is_refuted

    def holds_for(self, lock: Lock) -> bool:
        """Return whether no statement so far could tell a wait for `lock` from a later request."""
        columns = ((lock.resource, column) for column in lock.rows)
        conditions = {_ANY_LOCK, lock.resource, *columns}
        if holds := self._excluded.isdisjoint(conditions):
            self._relied_on |= conditions
        return holds
