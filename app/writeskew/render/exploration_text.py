"""An exploration's result as text for a terminal."""

import linecache
from collections.abc import Iterator
from textwrap import wrap

from writeskew.render.messages import describe_expectation, format_table_title
from writeskew.render.session_columns import format_result_table, format_session_columns
from writeskew.render.statement_text import format_rows, format_statement_result
from writeskew.text_format import escape_text
from writeskew.trace.exploration_json import sort_observed
from writeskew.trace.exploration_report import ExplorationReport
from writeskew.trace.exploration_result import (
    Counterexample,
    ExplorationResult,
    History,
    RuleViolation,
)
from writeskew.trace.exploration_summary import format_execution_count, format_rule_value
from writeskew.trace.exploration_trace import build_trace
from writeskew.trace.source_location import SourceLocation

DEFAULT_WIDTH = 120
_INDENT = "    "


def format_report(result: ExplorationResult, width: int = DEFAULT_WIDTH) -> str:
    """Return the whole report of `result`, wrapped to `width` columns."""
    trace = build_trace(result)
    paragraphs = [[trace.headline, *wrap(trace.explanation, width)]]
    if result.counterexample:
        paragraphs += [
            format_session_columns(trace, width),
            *_format_evidence(result.counterexample),
        ]
    if result.unexecuted_statements:
        statements = (
            f"{_INDENT}{statement.location}: {' '.join(statement.sql.split())}"
            for statement in result.unexecuted_statements
        )
        paragraphs.append(["These never ran:", *statements])
    if result.observed:
        paragraphs.append(["Observed, each with an order that gives it:", *_list_observed(result)])
    notes = (line for note in trace.notes for line in wrap(note, width))
    paragraphs.append([*notes, f"{format_execution_count(result)}, in {result.seconds:.2f} s."])
    return "\n\n".join("\n".join(map(escape_text, lines)) for lines in paragraphs)


def format_file_report(report: ExplorationReport, width: int = DEFAULT_WIDTH) -> str:
    """Return the report of a race file, with its `@expect` and the option that replays it."""
    is_expected = report.expected_verdict and report.has_passed
    expectation = "That is what the file expects." if is_expected else describe_expectation(report)
    text = f"{format_report(report.result, width)} {expectation}".rstrip()
    if counterexample := report.result.counterexample:
        return f"{text}\nTo run this order alone: --order '{counterexample.schedule}'"
    return text


def format_source_lines(result: ExplorationResult) -> str:
    """Return the application's source lines that sent the unfolded steps of the counterexample."""
    trace = build_trace(result)
    locations = dict.fromkeys(
        location
        for step in trace.events
        if step.seq not in trace.folded_seqs
        for location in (SourceLocation(step.file, step.line), step.sent_from)
    )
    lines = (
        f"{_INDENT}{location}: {linecache.getline(location.file, location.line).strip()}"
        for location in locations
        if location and location.line
    )
    return "\n".join(map(escape_text, ["Sent from:", *lines]))


def _format_evidence(counterexample: Counterexample) -> Iterator[list[str]]:
    violation = counterexample.violation
    if violation and not violation.is_implicit:
        yield list(_format_violation(violation))
    for name, rows in counterexample.tables.items():
        yield [
            f"{format_table_title(name, violation)}:",
            *(_INDENT + line for line in format_result_table(rows)),
        ]
    failure = counterexample.failure
    if failure and failure.result and failure.result.detail:
        yield [f"The server adds: {failure.result.detail}"]


def _format_violation(violation: RuleViolation) -> Iterator[str]:
    result = violation.result
    yield f"The rule, at {violation.location}:" if violation.location else "The rule:"
    yield from (_INDENT + line for line in violation.sql.expandtabs(2).splitlines())
    value = (
        format_statement_result(result) if violation.serial_results else format_rule_value(result)
    )
    yield f"{_INDENT}-> {value}"
    if result.detail:
        yield _INDENT + result.detail
    for rows in violation.serial_results:
        yield f"{_INDENT}one after another: {format_rows(rows, result.columns)}"


def _list_observed(result: ExplorationResult) -> Iterator[str]:
    for rows in sort_observed(result.observed):
        yield _INDENT + format_rows(rows)
        yield 2 * _INDENT + _format_segments(result.observed[rows])


def _format_segments(history: History) -> str:
    segments = []
    for steps in history.segments:
        lines = ", ".join(map(str, dict.fromkeys(step.line for step in steps if step.line)))
        segments.append(f"{history.session_names[steps[0].actor]} ({lines})")
    return ", then ".join(segments)
