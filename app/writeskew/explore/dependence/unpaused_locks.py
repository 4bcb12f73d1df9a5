"""Finds the statements that could deadlock between two locks with no pause between them."""

from collections.abc import Hashable, Iterator
from itertools import product

from writeskew.explore.dependence.profile_builder import ProfileBuilder
from writeskew.explore.dependence.rows import Lock

MAX_TRACKED_JOINS = 200
"""A statement with a fresh constant, such as a UUID, is a new one in each execution."""


class UnpausedLocks:
    def __init__(self) -> None:
        self._has_opposite_pairs = False
        self._lock_pairs: dict[Hashable, list[tuple[Lock, Lock]]] = {}
        self._exclusive_groups: set[frozenset[Hashable]] = set()
        self._shared_groups: set[frozenset[Hashable]] = set()

    def add_statement(self, builder: ProfileBuilder, key: Hashable) -> None:
        """Add the statement that `builder` has profiled. `key` identifies it."""
        self._has_opposite_pairs |= builder.has_self_join
        if builder.lock_pairs and key not in self._lock_pairs:
            known_pairs = (pair for pairs in self._lock_pairs.values() for pair in pairs)
            self._has_opposite_pairs |= any(
                first.conflicts_with(other[1]) and second.conflicts_with(other[0])
                for (first, second), other in product(builder.lock_pairs, known_pairs)
            )
            self._lock_pairs[key] = builder.lock_pairs
            if len(self._lock_pairs) > MAX_TRACKED_JOINS:
                del self._lock_pairs[next(iter(self._lock_pairs))]
        self._exclusive_groups.update(builder.exclusive_groups.values())
        for part in builder.profile.iter_parts():
            if part not in builder.exclusive_groups:
                tables = {read.relation for read in part.reads}
                self._shared_groups.add(frozenset({*tables, *(e.resource for e in part.locks)}))

    def iter_descriptions(self) -> Iterator[str]:
        if self._has_opposite_pairs:
            yield "two joins or LOCK statements that may take their locks in opposite orders"
        groups = product(self._exclusive_groups, self._shared_groups)
        if any(len(exclusive & shared) > 1 for exclusive, shared in groups):
            yield "a statement that locks two tables, beside another that uses both"
