"""Whether the one row of a statement can leave its filter between the snapshot and the lock.

The statement then still locks that row, although a later one would not request it. A wait for the
writer does not stand for that either, since a third transaction may lock the row first.
"""

from collections.abc import Iterator

from writeskew.explore.dependence.definitions import Relation
from writeskew.explore.dependence.profile import Feature, StatementProfile
from writeskew.explore.dependence.profile_builder import ColumnKey
from writeskew.sql.query_analysis import Operation, QueryAnalysis
from writeskew.sql.query_analyzer import analyze_query


class FilterStability:
    def __init__(self) -> None:
        self._assigned: set[ColumnKey] = set()
        self._relied_on: set[ColumnKey] = set()
        self._has_unknown_sql = False

    def add_profile(self, profile: StatementProfile) -> bool:
        """Set `has_unstable_filter` in `profile`. Return whether earlier profiles are outdated."""
        self._has_unknown_sql |= Feature.HAS_UNKNOWN_SQL in profile.features
        for each in (operation for part in profile.iter_parts() for operation in part.operations):
            self._assigned.update((each.relation, column) for column in each.assigned_columns)
        if is_refuted := any(self._may_change(*each) for each in self._relied_on):
            self._relied_on.clear()
        for part in profile.iter_parts():
            columns = [*_iter_filter_columns(part)]
            part.has_unstable_filter = any(self._may_change(*each) for each in columns)
            self._relied_on.update(() if part.has_unstable_filter else columns)
        return is_refuted

    def _may_change(self, relation: Relation, column: str) -> bool:
        return self._has_unknown_sql or (relation, column) in self._assigned


def _iter_filter_columns(part: StatementProfile) -> Iterator[ColumnKey]:
    target = part.single_row_target
    if target and target.reference.operation is not Operation.INSERT:
        relation = target.relation
        policies = (analyze_query(each) or QueryAnalysis() for each in relation.expressions)
        names = target.reference.filter_names.union(*(each.column_names for each in policies))
        yield from ((relation, name) for name in names & relation.columns.keys())
