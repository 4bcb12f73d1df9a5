"""Exploration reports as GitHub's markdown, for a pull request.

Users' text goes in a fenced block wherever possible, since markdown interprets nothing there.
"""

import re
from collections.abc import Iterator, Sequence

from writeskew.render import messages
from writeskew.render.session_columns import format_result_table, format_session_columns
from writeskew.text_format import escape_lines, escape_text
from writeskew.trace.exploration_report import ExplorationReport, InputFailure, ReportEntry
from writeskew.trace.exploration_result import Counterexample
from writeskew.trace.exploration_summary import list_conditions
from writeskew.trace.exploration_trace import build_trace
from writeskew.trace.verdict import Verdict

_COMMENT_WIDTH = 100
"""About as many characters as a pull request's comment shows without scrolling."""
_MIN_CODE_DELIMITER = "```"
_SPECIAL_TEXT = re.compile(
    r"(?P<autolink>(?:(?:[\w.+-]*@|#|\w+://|www\.)[\w./-]*\w)+)"
    r"|[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])"
)
"""GitHub links a user name, an issue number or a URL even if it is escaped, but not in code."""


def format_markdown(entries: Sequence[ReportEntry]) -> str:
    """Return one report whole, or else an overview of `entries` and those that need attention."""
    reports = [entry for entry in entries if isinstance(entry, ExplorationReport)]
    if len(entries) == len(reports) == 1:
        return "\n\n".join(format_report_blocks(reports[0])) + "\n"
    blocks = ["\n".join(["| File | Verdict | Conditions |", "|---|---|---|"])]
    blocks[0] += "".join(f"\n{_format_overview_row(entry)}" for entry in entries)
    blocks += [_format_code(entry.message) for entry in entries if isinstance(entry, InputFailure)]
    for report in reports:
        if report.result.verdict is not Verdict.SAFE or report.result.unexecuted_statements:
            blocks += format_report_blocks(report)
    return "\n\n".join(blocks) + "\n"


def _format_overview_row(entry: ReportEntry) -> str:
    cells = [entry.name, messages.NO_RESULT, ""]
    if isinstance(entry, ExplorationReport):
        cells[1:] = messages.format_outcome(entry), " ".join(list_conditions(entry.result))
    return f"| {' | '.join(map(escape_markdown, cells))} |"


def format_report_blocks(report: ExplorationReport) -> Iterator[str]:
    """Yield the headings, paragraphs and code blocks of `report`."""
    result, trace = report.result, build_trace(report.result)
    subject = f"{'Operations' if report.operations else 'File'}: {report.name}."
    yield f"## {escape_markdown(trace.headline)}"
    yield escape_markdown(f"{subject} {trace.caption} {messages.describe_expectation(report)}")
    if trace.explanation:
        yield escape_markdown(trace.explanation)
    if trace.notes:
        yield escape_markdown(" ".join(trace.notes))
    if result.counterexample:
        yield _format_code("\n".join(format_session_columns(trace, _COMMENT_WIDTH)))
        yield from _iter_evidence_blocks(result.counterexample)
    if result.unexecuted_statements:
        yield "### Statements that never ran"
        yield _format_code(messages.format_unexecuted_statements(result), "sql")
    if result.observed:
        yield from ("### Observed results", _format_code(messages.format_observed(result)))
    for number, fix in enumerate(report.fixes or (), 1):
        yield f"### Fix {number}: {escape_markdown(fix.title)}"
        yield escape_markdown(messages.describe_fix(fix))
        yield _format_code(fix.diff, "diff")
    if report.fixes_note:
        yield escape_markdown(report.fixes_note)


def _iter_evidence_blocks(counterexample: Counterexample) -> Iterator[str]:
    violation = counterexample.violation
    if violation and not violation.is_implicit:
        yield from ("### The rule", _format_code(violation.sql, "sql"))
        yield from map(escape_markdown, messages.describe_rule_result(violation))
    for name, rows in counterexample.tables.items():
        yield escape_markdown(f"The rows of {messages.format_table_title(name, violation)}:")
        yield _format_code("\n".join(format_result_table(rows)))


def _format_code(text: str, language: str = "text") -> str:
    """Return `text` as a code block whose delimiter is longer than any run of backticks in it."""
    delimiter = _MIN_CODE_DELIMITER
    while delimiter in text:
        delimiter += "`"
    return f"{delimiter}{language}\n{escape_lines(text).rstrip()}\n{delimiter}"


def escape_markdown(text: str) -> str:
    """Escape the inline syntax in `text`, which must not begin with a user's text."""
    return _SPECIAL_TEXT.sub(
        lambda match: f"`{match[0]}`" if match["autolink"] else f"\\{match[0]}",
        escape_text(text.rstrip()),
    )
