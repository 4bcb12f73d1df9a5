"""Explains a violating execution: which steps conflict, over which rows, and in what anomaly."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from writeskew.explore.dependence.access_set import are_dependent
from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.runtime.anomalies import (
    RecordedStep,
    StaleRead,
    classify_anomaly,
    find_stale_reads,
)
from writeskew.explore.search.schedule import Schedule
from writeskew.trace.events import Event, EventKind
from writeskew.trace.exploration_result import Anomaly, Counterexample, History, RuleViolation
from writeskew.trace.sqlstates import DEADLOCK_DETECTED
from writeskew.trace.statement_result import StatementResult

MAX_NAMED_ROWS = 6
_ALWAYS_SHOWN = frozenset(EventKind) - {EventKind.STATEMENT, EventKind.BEGIN, EventKind.COMMIT}


def build_counterexample(
    catalog: Catalog,
    history: History,
    steps: Sequence[RecordedStep],
    violation: RuleViolation | None,
    failure: Event | None,
    tables: Mapping[str, StatementResult],
    rule_relations: Collection[int],
    unfinished: set[int],
) -> Counterexample:
    """`violation` reads `rule_relations`. `unfinished` sessions have started and not ended."""
    stale_reads = find_stale_reads(steps, rule_relations)
    is_deadlock = bool(failure and failure.result and failure.result.sqlstate == DEADLOCK_DETECTED)
    anomaly, versions = classify_anomaly(catalog, steps, stale_reads)
    rows = [catalog.relations[each.relation].describe_row(each.rows) for each in versions]
    conflicting = _find_shown_indexes(steps, stale_reads, rule_relations)
    folded = {
        id(event)
        for index, step in enumerate(steps)
        for event in step.result.events
        if index not in conflicting and event.kind not in _ALWAYS_SHOWN
    }
    events = [
        replace(event, is_conflicting=id(event) not in folded)
        for event, following in pairwise([*history.events, None])
        if event and not _is_pause_without_preemption(event, following)
    ]
    if is_deadlock:
        anomaly = Anomaly.DEADLOCK
        rows = [event.row for event in events if event.kind is EventKind.WAIT and event.row]
    turns = [session for session, _ in groupby(step.session for step in steps)]
    overlaps = len(turns) > len(set(turns)) or bool(unfinished - {turns[-1]})
    return Counterexample(
        history._replace(events=events),
        str(Schedule.from_steps([step.step for step in steps])),
        preemption_count=0,
        violation=violation,
        failure=failure,
        tables=tables,
        anomaly=anomaly,
        conflicting_rows=[*dict.fromkeys(rows)][:MAX_NAMED_ROWS],
        is_inferred=any(step.result.is_inferred for step in steps),
        is_serial=not (overlaps or any(step.step.blocked for step in steps)),
    )


def _is_pause_without_preemption(event: Event, following: Event | None) -> bool:
    is_pause = event.kind is EventKind.PAUSE
    return is_pause and following is not None and following.actor == event.actor


def _find_shown_indexes(
    steps: Sequence[RecordedStep], stale_reads: Sequence[StaleRead], rule_relations: Collection[int]
) -> set[int]:
    """Return the conflicting steps, the last step, and at least one of each session."""
    indexes = set(_iter_conflicting_indexes(steps, stale_reads, rule_relations))
    indexes -= set(_iter_repeated_reads(steps, indexes))
    sessions = {steps[index].session for index in indexes}
    others = {step.session: i for i, step in enumerate(steps) if step.session not in sessions}
    return {*indexes, *others.values(), len(steps) - 1}


def _iter_repeated_reads(steps: Sequence[RecordedStep], shown: Collection[int]) -> Iterator[int]:
    """Yield each of `shown` that only reads, with the text and result of its session's latest."""
    results: dict[tuple[int, str], StatementResult | None] = {}
    for index in sorted(shown):
        step = steps[index]
        if step.access_set.acquired or step.access_set.released or len(step.result.events) != 1:
            continue
        (event,) = step.result.events
        if event.result and results.get((event.actor, event.sql)) == event.result:
            yield index
        results[event.actor, event.sql] = event.result


def _iter_conflicting_indexes(
    steps: Sequence[RecordedStep], stale_reads: Sequence[StaleRead], rule_relations: Collection[int]
) -> Iterator[int]:
    """Yield the steps that explain the violation. Without a stale read, any dependent step may."""
    yield from (index for each in stale_reads for index in each[:2])
    relations = {*rule_relations, *(each.version.relation for each in stale_reads)}
    waits = [step for step in steps if step.session in step.step.blocked]
    for index, step in enumerate(steps):
        if all(event.kind is EventKind.PAUSE for event in step.result.events):
            continue  # It is never folded.
        others = (
            each for each in (waits if stale_reads else steps) if each.session != step.session
        )
        if step.has_changed(relations) or any(
            are_dependent(step.access_set, each.access_set) for each in others
        ):
            yield index
