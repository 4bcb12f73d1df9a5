"""A scan's report as GitHub's markdown, for a pull request or a job summary."""

from collections.abc import Iterable, Sequence

from writeskew.render.markdown import escape_markdown, format_report_blocks
from writeskew.render.scan.matrix import (
    build_matrix,
    format_totals,
    format_verdict_label,
    list_notes,
)
from writeskew.trace.exploration_report import ExplorationReport


def format_scan_markdown(reports: Sequence[ExplorationReport]) -> str:
    """Return the matrix, and under it each pair that did not pass."""
    rows = build_matrix(reports)
    lines = [
        _format_row(["Operation", *(str(index + 1) for index in range(len(rows)))]),
        _format_row(["---"] * (len(rows) + 1)),
        *(_format_row([escape_markdown(row.label), *map(_format_cell, row.cells)]) for row in rows),
    ]
    blocks = [f"# {format_totals(reports)}", "\n".join(lines)]
    blocks += map(escape_markdown, list_notes(reports))
    for report in reports:
        if not report.has_passed:
            blocks += format_report_blocks(report)
    return "\n\n".join(blocks) + "\n"


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_cell(report: ExplorationReport | None) -> str:
    label = format_verdict_label(report)
    return label if report and report.has_passed else f"**{label}**"
