"""A scan's report for a terminal."""

from collections.abc import Callable, Sequence

from writeskew.render.scan.matrix import (
    build_matrix,
    format_totals,
    format_verdict_label,
    list_notes,
)
from writeskew.render.text_table import format_table
from writeskew.text_format import escape_text
from writeskew.trace.exploration_report import ExplorationReport


def format_scan(
    reports: Sequence[ExplorationReport], format_details: Callable[[ExplorationReport], str]
) -> str:
    """Return the matrix, then `format_details` of each pair that did not pass, then the totals."""
    rows = build_matrix(reports)
    header = {"label": ""} | {str(index): str(index + 1) for index in range(len(rows))}
    cells = [
        dict.fromkeys(header, "")
        | {"label": row.label}
        | {str(index): format_verdict_label(report) for index, report in enumerate(row.cells)}
        for row in rows
    ]
    paragraphs = ["\n".join(format_table([header, *cells], headings=False))]
    for report in reports:
        if not report.has_passed:
            paragraphs += [f"==== {escape_text(report.name)}", format_details(report)]
    paragraphs.append("\n".join(map(escape_text, [*list_notes(reports), format_totals(reports)])))
    return "\n\n".join(paragraphs)
