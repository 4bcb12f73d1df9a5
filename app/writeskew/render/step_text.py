"""The text of each step of a counterexample, which the terminal's table and the HTML share."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from writeskew.render.statement_text import (
    abbreviate_select_lists,
    abbreviate_wide_row,
    format_statement_result,
)
from writeskew.text_format import format_count
from writeskew.trace.events import NON_STATEMENT_KINDS, Event, EventKind, Trace

_CONTINUATION_NOTES = {
    EventKind.WAIT: "the wait ends",
    EventKind.PAUSE: "the statement continues",
}
_SHOWN_PATH_PART_COUNT = 3
_ASSIGNED_NAME = re.compile(r'(?:\bSET\s|,)\s*"?(\w+)"?\s*=', re.IGNORECASE)


class StepText(NamedTuple):
    """At most one of `note` and `sql` is set."""

    note: str
    sql: str
    outcome: str
    """The server's result, or where the statement is blocked or paused."""
    sent_from: str


def describe_steps(trace: Trace) -> dict[int, StepText]:
    """Return the text of each event of `trace` by its seq.

    A statement that waits or pauses has several events. Only the first shows its SQL, and so does
    the first that is not folded.
    """
    texts, column_names = {}, _find_relevant_columns(trace)
    incomplete_events: dict[int, Event] = {}
    for event in trace.events:
        if event.kind in NON_STATEMENT_KINDS:
            previous = None
        elif previous := incomplete_events.pop(event.actor, None):
            is_hidden = previous.seq in trace.folded_seqs and event.seq not in trace.folded_seqs
            previous = None if is_hidden or event.kind is EventKind.CRASH else previous
        texts[event.seq] = _describe_step(trace, event, previous, column_names)
        if event.kind in _CONTINUATION_NOTES:
            incomplete_events[event.actor] = event
    return texts


def describe_fold(events: Sequence[Event]) -> str:
    """Return the text that replaces the folded `events`."""
    return f"{format_count(len(events), 'step')} outside the conflict"


def format_position(event: Event) -> str:
    """Return the position of `event`, as in `at line 4 of pay(), on row t (id = 1)`."""
    return ", ".join(_iter_position_parts(event))


def _iter_position_parts(event: Event) -> Iterator[str]:
    if event.function:
        name, line = event.function
        # The parentheses tell a function's line from a line of the file.
        yield f"at line {line} of {name}()" if line else f"in {name}()"
    if event.row:
        yield f"on row {event.row}"


def _find_relevant_columns(trace: Trace) -> set[str]:
    """Return the names in the violated rule, and those that the visible steps assign.

    Return none unless `trace` is folded and has a rule.
    """
    if not (trace.folded_seqs and trace.rule_sql):
        return set()
    statements = (event.sql for event in trace.events if event.seq not in trace.folded_seqs)
    return {*re.findall(r"\w+", trace.rule_sql), *_ASSIGNED_NAME.findall(" ".join(statements))}


def _describe_step(
    trace: Trace, event: Event, previous: Event | None, column_names: Collection[str]
) -> StepText:
    outcome = _format_outcome(trace, event)
    if event.result and abbreviate_select_lists(event.sql) != event.sql:
        outcome = abbreviate_wide_row(event.result, column_names) or outcome
    if previous:
        return StepText(_CONTINUATION_NOTES[previous.kind], "", outcome, "")
    sent_from = ""
    if event.sent_from:
        path = PurePath(*PurePath(event.sent_from.file).parts[-_SHOWN_PATH_PART_COUNT:])
        sent_from = f"from {event.sent_from._replace(file=str(path))}"
    if event.message and event.kind is not EventKind.PAUSE:
        return StepText(event.message, "", outcome, sent_from)
    return StepText("", abbreviate_select_lists(event.sql), outcome, sent_from)


def _format_outcome(trace: Trace, event: Event) -> str:
    result, position = event.result, format_position(event)
    if event.kind is EventKind.WAIT:
        blockers = " and ".join(trace.actors[actor].name for actor in event.waits_for)
        return ", ".join(filter(None, [f"waits for {blockers}", position]))
    if event.kind is EventKind.PAUSE:
        return f"paused {position}" if position else event.message or "paused"
    if result and result.sqlstate:
        return format_statement_result(result) + (f" ({position})" if position else "")
    if result is None:
        return ""
    if event.kind is EventKind.ROLLBACK and not event.sql.upper().startswith(("ROLLBACK", "ABORT")):
        return "rolled back, as the transaction had failed"
    if result.rows == (("",),) and any(f"{name}(" in event.sql for name in result.columns):
        return "done"  # The value of a function that returns void.
    return "" if result.row_count is None else format_statement_result(result)
