"""Names the anomaly in an execution, from the rows that sessions read before others committed."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from writeskew.explore.dependence.access_set import AccessSet
from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.definitions import Relation
from writeskew.explore.dependence.rows import Read, may_overlap, project_rows
from writeskew.explore.dependence.segment import Segment
from writeskew.explore.runtime.executor import TransitionResult
from writeskew.explore.search.transition_system import Step
from writeskew.trace.exploration_result import Anomaly


class RecordedStep(NamedTuple):
    step: Step
    access_set: AccessSet
    result: TransitionResult

    @property
    def session(self) -> int:
        return self.step.transition.session

    @property
    def reads(self) -> list[Read]:
        """Under any snapshot, new or old."""
        return [read for segment, _ in self.result.activity.segments for read in segment.reads]

    @property
    def segments(self) -> list[Segment]:
        return [segment for segment, _ in self.result.activity.segments]

    def has_changed(self, relations: set[int]) -> bool:
        return any(each.written_relations & relations for each in self.segments)


class StaleRead(NamedTuple):
    """The step at `read_index` did not see a change that the one at `commit_index` committed."""

    read_index: int
    commit_index: int
    version: Read


def find_stale_reads(
    steps: Sequence[RecordedStep], rule_relations: Collection[int]
) -> list[StaleRead]:
    """Return the stale reads that may explain a violation, those of `rule_relations` first.

    No other session can change a row that the reader has written, so such a read explains least.
    """
    stale_reads = sorted(
        _iter_stale_reads(steps), key=lambda each: each.version.relation not in rule_relations
    )
    return [each for each in stale_reads if not _reads_own_write(steps, each)] or stale_reads


def _reads_own_write(steps: Sequence[RecordedStep], stale: StaleRead) -> bool:
    transactions = {each for _, each in steps[stale.read_index].result.activity.segments}
    return any(
        may_overlap(project_rows(new, dict(relation.find_key(new))), stale.version.rows)
        for step in steps[: stale.read_index + 1]
        for segment, transaction in step.result.activity.segments
        if transaction in transactions
        for relation, old, new in segment.changes
        if relation.oid == stale.version.relation and old and new
    )


def _iter_stale_reads(steps: Sequence[RecordedStep]) -> Iterator[StaleRead]:
    commits = [(index, step) for index, step in enumerate(steps) if step.access_set.committed]
    snapshot_indexes: dict[int, int] = {}
    for index, step in enumerate(steps):
        if step.access_set.takes_snapshot or step.access_set.reads:
            snapshot_indexes[step.session] = index
        snapshot_index = snapshot_indexes.get(step.session, index)
        for commit_index, commit in commits:
            if commit.session != step.session and commit_index > snapshot_index:
                versions = map(commit.access_set.find_committed, step.reads)
                yield from (StaleRead(index, commit_index, each) for each in versions if each)


def classify_anomaly(
    catalog: Catalog, steps: Sequence[RecordedStep], stale_reads: Sequence[StaleRead]
) -> tuple[Anomaly | None, list[Read]]:
    """Return the anomaly that `stale_reads` make, and the rows that it concerns."""
    for stale in stale_reads:
        if _is_overwritten(catalog.relations[stale.version.relation], steps, stale):
            return Anomaly.LOST_UPDATE, [stale.version]
    edges: dict[tuple[int, int], StaleRead] = {}
    for stale in stale_reads:
        sessions = steps[stale.read_index].session, steps[stale.commit_index].session
        edges.setdefault(sessions, stale)
    for (reader, writer), stale in edges.items():
        if other := edges.get((writer, reader)):
            # If both have read one version of a row and then written it, that is no skew.
            is_one_row = _are_one_row(catalog, stale.version, other.version)
            anomaly = Anomaly.LOST_UPDATE if is_one_row else Anomaly.WRITE_SKEW
            return anomaly, [stale.version, other.version]
    for (reader, _), stale in edges.items():
        later = (step for step in steps[stale.commit_index :] if step.session == reader)
        reads = (read for step in later for read in step.access_set.reads)
        versions = map(steps[stale.commit_index].access_set.find_committed, reads)
        if seen := next(filter(None, versions), None):
            return Anomaly.READ_SKEW, [stale.version, seen]
    return None, [each.version for each in stale_reads]


def _are_one_row(catalog: Catalog, first: Read, second: Read) -> bool:
    relation = catalog.relations[first.relation]
    key = relation.find_key(first.rows)
    return bool(key) and (first.relation, key) == (second.relation, relation.find_key(second.rows))


def _is_overwritten(relation: Relation, steps: Sequence[RecordedStep], stale: StaleRead) -> bool:
    """Return whether the reader goes on to write that row, with a value that ignores the row's."""
    reader = steps[stale.read_index].session
    row = project_rows(stale.version.rows, dict(relation.find_key(stale.version.rows)))
    later = (step for step in steps[stale.commit_index :] if reader in step.step.sessions)
    for segment in (segment for step in later for segment in step.segments):
        updates = (each for each in segment.part.operations if each.relation is relation)
        is_blind = any(each.reference.is_blind_write for each in updates)
        changes = (each for each in segment.changes if each.relation is relation)
        if (is_blind or segment.part is not segment.statement) and any(
            each.old is not None and may_overlap(row, each.old) for each in changes
        ):
            return True
    return False
