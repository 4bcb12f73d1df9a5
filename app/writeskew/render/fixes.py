"""Proved fixes as text for a terminal."""

from textwrap import fill

from writeskew.render.messages import describe_fix
from writeskew.text_format import escape_lines, escape_text
from writeskew.trace.exploration_report import ExplorationReport


def format_fixes(report: ExplorationReport, width: int) -> str:
    """Return the fixes of `report`. Diffs are not wrapped to `width`, so `patch` accepts them."""
    paragraphs = []
    for number, fix in enumerate(report.fixes or (), 1):
        description = fill(escape_text(describe_fix(fix)), width)
        paragraphs.append(f"Fix {number}: {escape_text(fix.title)}\n{description}")
        paragraphs.append(escape_lines(fix.diff).removesuffix("\n"))
    if report.fixes_note:
        paragraphs.append(fill(escape_text(report.fixes_note), width))
    return "\n\n".join(paragraphs)
