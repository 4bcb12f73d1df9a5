"""What every format of a scan's report shows."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from writeskew.text_format import format_count
from writeskew.trace.exploration_report import ExplorationReport
from writeskew.trace.exploration_summary import list_conditions
from writeskew.trace.verdict import Verdict


class MatrixRow(NamedTuple):
    label: str
    """The operation's number and name. The columns are labelled by number."""
    cells: Sequence[ExplorationReport | None]
    """One for each operation up to this one: the lower triangle. None if it was not explored."""


def build_matrix(reports: Sequence[ExplorationReport]) -> list[MatrixRow]:
    pairs = {tuple(report.operations): report for report in reports}
    names = list(dict.fromkeys(name for pair in pairs for name in pair))
    return [
        MatrixRow(f"{number} {name}", [pairs.get((column, name)) for column in names[:number]])
        for number, name in enumerate(names, 1)
    ]


def format_verdict_label(report: ExplorationReport | None) -> str:
    """Return the verdict, in capitals if it has a counterexample."""
    if report is None:
        return "not run"
    verdict = report.result.verdict
    return verdict.upper() if report.result.counterexample else verdict


def format_totals(reports: Sequence[ExplorationReport]) -> str:
    """Return one sentence with the number of pairs of each verdict."""
    counts = Counter(report.result.verdict for report in reports)
    totals = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])
    return f"{format_count(len(reports), 'pair')}: {totals or 'none was explored'}."


def list_notes(reports: Sequence[ExplorationReport]) -> list[str]:
    """Return each condition of the pairs that passed once, since those get no section."""
    passed = [report for report in reports if report.has_passed]
    pair_names: dict[str, list[str]] = {}
    for report in passed:
        for sentence in list_conditions(report.result):
            pair_names.setdefault(sentence, []).append(report.name)
    return [
        sentence if len(names) == len(passed) else f"{sentence} ({_format_pairs(names)})"
        for sentence, names in pair_names.items()
    ]


def _format_pairs(names: Sequence[str]) -> str:
    return "; ".join(names) if len(names) <= 3 else format_count(len(names), "pair")
