"""A trace of SQL as columns side by side, one for each actor, with time running down.

step  line | refund 1              | refund 2
-----------+-----------------------+----------------------
   1    12 | SELECT ... FOR UPDATE |
           | -> paid = 100         |
   2    12 |                       | SELECT ... FOR UPDATE
           |                       | -> waits for refund 1
"""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

from writeskew.render.step_text import StepText, describe_fold, describe_steps
from writeskew.render.text_table import format_table, measure_width
from writeskew.text_format import escape_text
from writeskew.trace.events import Event, Trace
from writeskew.trace.folding import iter_step_groups
from writeskew.trace.statement_result import StatementResult

_MARGIN_FORMAT = "{:>4} {:>5}"
_BORDER = " | "
_INDENT = "  "
_MIN_COLUMN_WIDTH = 24
_MAX_COLUMN_WIDTH = 80
_MAX_LINE_COUNT = 20
"""Of one statement, or of one result."""
_MAX_LINE_COUNT_WHEN_FOLDED = 6
_MAX_VALUE_LENGTH = 60

_CLAUSE_BOUNDARY = re.compile(
    r"(?<!delete)(?<!distinct) (?=\(select |(?:from|where|set|values|and|or|join|on|returning|for"
    r"|(?:order|group) by|having|limit|union)\b)",
    re.IGNORECASE,
)

type _Line = tuple[str, dict[int, str]]
"""The margin of one output line, and its text for each actor that has any."""


def format_session_columns(trace: Trace, page_width: int) -> list[str]:
    """Return the lines of a table of the events of `trace`, about `page_width` columns wide."""
    heading = _MARGIN_FORMAT.format("step", "line")
    available_width = (page_width - len(heading)) // max(len(trace.actors), 1) - len(_BORDER)
    max_width = min(max(available_width, _MIN_COLUMN_WIDTH), _MAX_COLUMN_WIDTH)
    names = {index: escape_text(actor.name)[:max_width] for index, actor in trace.actors.items()}
    lines = [(heading, names), *_CellFormatter(trace, max_width).iter_lines()]
    widths = {
        actor: max(measure_width(cells.get(actor, "")) for _, cells in lines) for actor in names
    }

    def join_cells(margin: str, cells: dict[int, str]) -> str:
        texts = ((cells.get(actor, ""), width) for actor, width in widths.items())
        padded = (text + " " * (width - measure_width(text)) for text, width in texts)
        return _BORDER.join([margin, *padded]).rstrip()

    header, *body = (join_cells(*line) for line in lines)
    separator = "-+-".join("-" * width for width in [len(heading), *widths.values()])
    return [header, separator, *body]


def format_result_table(result: StatementResult) -> list[str]:
    """Return the lines of a table of the rows of `result`, and the count of omitted rows."""
    if not result.rows:
        return ["(no rows)"]
    names = [escape_text(name) for name in result.columns]
    # Trailing spaces distinguish columns of the same name, and are invisible.
    keys = [name + " " * names[:index].count(name) for index, name in enumerate(names)]
    lines = format_table(
        [dict(zip(keys, map(_format_value, row), strict=True)) for row in result.rows]
    )
    omitted_count = (result.row_count or 0) - len(result.rows)
    return [*lines, f"(and {omitted_count:,} more)"] if omitted_count > 0 else lines


class _CellFormatter:
    def __init__(self, trace: Trace, column_width: int) -> None:
        self._trace = trace
        self._column_width = column_width
        self._max_line_count = _MAX_LINE_COUNT_WHEN_FOLDED if trace.folded_seqs else _MAX_LINE_COUNT

    def iter_lines(self) -> Iterator[_Line]:
        trace, texts = self._trace, describe_steps(self._trace)
        has_several_files = len({event.file for event in trace.events if event.file}) > 1
        current_files: dict[int, str] = {}
        for events in iter_step_groups(trace):
            event = events[0]
            if event.seq in trace.folded_seqs:
                yield from self._format_fold(events)
                continue
            cell = list(self._format_step(event, texts[event.seq]))
            if has_several_files and event.file not in ("", current_files.get(event.actor)):
                current_files[event.actor] = event.file
                cell[:0] = self._wrap_prose(f"(in {event.file})")
            margin = _MARGIN_FORMAT.format(event.seq, event.line or "")
            for text in cell:
                yield margin, {event.actor: text}
                margin = _MARGIN_FORMAT.format("", "")

    def _format_fold(self, events: Sequence[Event]) -> Iterator[_Line]:
        cells = {
            actor: self._wrap_prose(f"({describe_fold(own_events)})")
            for actor in self._trace.actors
            if (own_events := [event for event in events if event.actor == actor])
        }
        margin = _MARGIN_FORMAT.format("...", "")
        for texts in zip_longest(*cells.values(), fillvalue=""):
            yield margin, dict(zip(cells, texts, strict=True))
            margin = _MARGIN_FORMAT.format("", "")

    def _format_step(self, event: Event, text: StepText) -> Iterator[str]:
        if text.note:
            yield from self._wrap_prose(f"({text.note})")
        yield from self._truncate_lines(list(self._wrap_sql(text.sql)))
        if text.sent_from:
            yield from self._wrap_prose(f"({text.sent_from})")
        if text.outcome:
            yield from self._wrap_prose(f"-> {text.outcome}")
        if event.seq in self._trace.violation_seqs:
            if self._trace.is_violation_at_end:
                yield from self._wrap_prose("(all sessions have ended)")
            yield "** the rule is broken **"

    def _wrap_prose(self, text: str) -> list[str]:
        return self._truncate_lines(self._wrap_line(escape_text(text), "", "   "))

    def _wrap_sql(self, sql: str) -> Iterator[str]:
        """Keep the line breaks of `sql`, and break a line that is too long before a clause."""
        for index, source_line in enumerate(sql.expandtabs(len(_INDENT)).split("\n")):
            # However the file is indented, only a statement's first line is at the left edge.
            indent, next_indent = (_INDENT, 2 * _INDENT) if index else ("", _INDENT)
            line, *clauses = _CLAUSE_BOUNDARY.split(escape_text(source_line.strip()))
            for clause in clauses:
                if len(f"{indent}{line} {clause}") <= self._column_width:
                    line += f" {clause}"
                else:
                    yield from self._wrap_line(line, indent, next_indent)
                    indent, line = next_indent, clause
            yield from self._wrap_line(line, indent, next_indent)

    def _wrap_line(self, text: str, indent: str, next_indent: str) -> list[str]:
        return wrap(
            text,
            self._column_width,
            initial_indent=indent,
            subsequent_indent=next_indent,
            break_on_hyphens=False,
        )

    def _truncate_lines(self, lines: list[str]) -> list[str]:
        """Drop the middle of `lines`, since the end holds FOR UPDATE or ON CONFLICT."""
        if len(lines) <= self._max_line_count + 1:
            return lines
        kept_count = self._max_line_count // 2
        return [*lines[:kept_count], f"{_INDENT}...", *lines[-kept_count:]]


def _format_value(value: str | None) -> str:
    if value is None:
        return "NULL"
    return value if len(value) <= _MAX_VALUE_LENGTH else f"{value[:_MAX_VALUE_LENGTH]}..."
