"""Sets of rows, described by the values that some of their columns may have."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from writeskew.sql.query_analysis import LockMode

type RowSet = Mapping[str, frozenset[str]]
"""The rows that have one of the given values in each given column. `{}` stands for every row."""

NULL = "\0"
"""No text value can contain this character."""
FRESH: frozenset[str] = frozenset()
"""The values of a column that is filled by a generator, and so equals no given value."""
ADVISORY_LOCKS = "advisory"


class Read(NamedTuple):
    relation: int
    rows: RowSet


class Lock(NamedTuple):
    resource: Hashable
    """A relation for its rows, a relation and columns for a unique key, or ADVISORY_LOCKS."""
    mode: LockMode
    rows: RowSet

    def conflicts_with(self, other: Lock) -> bool:
        return (
            self.resource == other.resource
            and self.mode + other.mode >= LockMode.UPDATE
            and may_overlap(self.rows, other.rows)
        )

    def includes(self, request: Lock) -> bool:
        """Return whether the holder of this lock on one row gains nothing by `request`."""
        return (
            self.resource == request.resource
            and self.mode >= request.mode
            and self.rows.items() <= request.rows.items()
        )

    def covers(self, request: Lock) -> bool:
        """Return whether this lock on one row blocks `request`, and all that `request` would."""
        return (
            self.mode >= request.mode and self.rows == request.rows and self.conflicts_with(request)
        )


class RowIndex:
    """Row sets, indexed by the first column that they constrain. A commit may have thousands."""

    def __init__(self) -> None:
        self._by_column: dict[str | None, dict[str | None, list[RowSet]]] = {}

    def add(self, rows: RowSet) -> None:
        column = next(iter(rows), None)
        by_value = self._by_column.setdefault(column, {})
        for value in (column and rows[column]) or [None]:
            by_value.setdefault(value, []).append(rows)

    def find_overlap(self, rows: RowSet) -> RowSet | None:
        """Return one of the row sets that may overlap with `rows`."""
        for column, by_value in self._by_column.items():
            for value in rows[column] if column and column in rows else by_value:
                for candidate in by_value.get(value, ()):
                    if may_overlap(rows, candidate):
                        return candidate
        return None


def index_rows(entries: Iterable[tuple[Hashable, RowSet]]) -> dict[Hashable, RowIndex]:
    indexes: dict[Hashable, RowIndex] = defaultdict(RowIndex)
    for key, rows in entries:
        indexes[key].add(rows)
    return dict(indexes)


def merge_rows(entries: Iterable[tuple[Hashable, RowSet]]) -> dict[Hashable, RowSet]:
    """Return, for each key in `entries`, one row set that includes all those with that key."""
    groups: dict[Hashable, list[RowSet]] = defaultdict(list)
    for key, rows in entries:
        groups[key].append(rows)
    return {
        key: {
            column: frozenset().union(*(rows[column] for rows in group))
            for column in group[0]
            if all(column in rows for rows in group)
        }
        for key, group in groups.items()
    }


def may_overlap(first: RowSet, second: RowSet) -> bool:
    for column, values in first.items():
        if column in second and values.isdisjoint(second[column]):
            return False
    return True


def project_rows(rows: RowSet, columns: Iterable[str]) -> RowSet:
    return {column: rows[column] for column in columns if column in rows}


def create_advisory_lock(key: str | None, *, is_shared: bool = False) -> Lock:
    """Return the lock on `key`, or on every key if that is None."""
    mode = LockMode.SHARE if is_shared else LockMode.UPDATE
    return Lock(ADVISORY_LOCKS, mode, {} if key is None else {"key": frozenset([key])})
