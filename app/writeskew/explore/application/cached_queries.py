"""Queries that only an early call has sent, so that opaque state must have cached their results.

Such a cache cannot be emptied between executions. That matters only if the race writes what the
query has read. A cache outlasts the exploration that has filled it, and so does this record.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from writeskew.explore.application.determinism import truncate_sql
from writeskew.explore.dependence.profile import StatementProfile
from writeskew.trace.exploration_result import SearchStop, StopReason


class CachedQueries:
    def __init__(self) -> None:
        self._relations: dict[str, set[int]] = {}
        """For each template, those that it reads."""
        self._senders: defaultdict[str, set[Hashable]] = defaultdict(set)
        """For each template, the identity keys of the callables that have sent it."""
        self._cached: set[str] = set()
        self._relevant: list[str] = []
        """Those that the callables of the latest exploration have taken from a cache."""
        self._written_relations: set[int] = set()

    def start_exploration(self) -> None:
        self._relevant, self._written_relations = [], set()

    def record_statement(self, sender: Hashable, template: str, profile: StatementProfile) -> None:
        parts = [*profile.iter_parts()]
        self._senders[template].add(sender)
        self._relations[template] = {read.relation for part in parts for read in part.reads}
        self._written_relations.update(op.relation.oid for part in parts for op in part.operations)

    def end_exploration(self, senders: set[Hashable], vanished: set[str], sent: set[str]) -> None:
        """Record the templates that have `vanished`, and those that the last searches `sent`."""
        self._cached |= vanished
        self._relevant = sorted(
            each for each in self._cached - sent if self._senders[each] & senders
        )

    def find_stop(self) -> SearchStop | None:
        for template in self._relevant:
            if self._relations[template] & self._written_relations:
                return SearchStop(
                    StopReason.NONDETERMINISM,
                    f"Only an early call sent [{truncate_sql(template)}], and the race writes a "
                    "table that it reads, so a cache may hold a stale result. Clear that cache "
                    "with explore(reset=...).",
                )
        return None

    def iter_assumptions(self) -> Iterator[str]:
        for template in self._relevant:
            yield (
                f"Only an early call sent [{truncate_sql(template)}], so the verdict is for a "
                "filled cache. The race writes no table that it reads."
            )
