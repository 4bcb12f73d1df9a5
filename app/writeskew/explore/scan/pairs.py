"""Scan Python callables: explore every pair, each callable with itself too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

from writeskew.explore.application.callables import Function, get_name
from writeskew.explore.application.result import Exploration
from writeskew.render.scan.text import format_scan
from writeskew.trace.exploration_report import ExplorationReport, serialize_report
from writeskew.trace.exploration_result import ExplorationResult, StopReason
from writeskew.trace.verdict import Verdict

_VERDICTS_BY_SEVERITY = (
    Verdict.SAFE,
    Verdict.BOUNDED,
    Verdict.INCONCLUSIVE,
    Verdict.FAILS,
    Verdict.UNSAFE,
)


class Scan:
    """The result of `Sandbox.scan`. As a string, it is the matrix and the counterexamples."""

    def __init__(self, pairs: Mapping[tuple[str, str], Exploration]) -> None:
        self.pairs = pairs
        """The result for each pair of names, in the order in which the callables were given."""
        verdicts = (exploration.verdict for exploration in pairs.values())
        self.verdict: Verdict = max(verdicts, key=_VERDICTS_BY_SEVERITY.index)

    def assert_safe(self) -> None:
        __tracebackhide__ = True
        if self.verdict is not Verdict.SAFE:
            raise AssertionError(str(self))

    def assert_no_fault(self) -> None:
        """Like `assert_safe`, but also accept the verdict `bounded`."""
        __tracebackhide__ = True
        if self.verdict is not Verdict.BOUNDED:
            self.assert_safe()

    def as_json(self) -> list[dict[str, Any]]:
        """Return the objects that `writeskew scan --json` prints, one for each pair."""
        return [serialize_report(report) for report in self._iter_reports()]

    def __repr__(self) -> str:
        return f"<Scan: {self.verdict}, pairs: {len(self.pairs)}>"

    def __str__(self) -> str:
        def format_details(report: ExplorationReport) -> str:
            first, second = report.operations
            return str(self.pairs[first, second])

        return format_scan(list(self._iter_reports()), format_details)

    def _iter_reports(self) -> Iterator[ExplorationReport]:
        for names, exploration in self.pairs.items():
            yield ExplorationReport(exploration.result, operations=names)


def scan_callables(
    explore: Callable[..., Exploration], callables: Sequence[Function], options: Mapping[str, Any]
) -> Scan:
    """Call `explore` with `options` for every pair of `callables`."""
    if not callables or not all(map(callable, callables)):
        raise TypeError("scan() takes the functions themselves, such as lambda: refund(60).")
    if "order" in options:
        raise TypeError("scan() has no option 'order'. Pass it to explore(), with its pair.")
    functions = dict(zip(_list_unique_names(callables), callables, strict=True))
    pairs = {
        (first, second): explore(functions[first], functions[second], **options)
        for first, second in combinations_with_replacement(functions, 2)
    }
    # If no pair wrote, the starting rows or the callables are wrong, and nothing has been shown.
    if any(exploration.verdict is not Verdict.INCONCLUSIVE for exploration in pairs.values()):
        for names, exploration in pairs.items():
            if has_no_write(exploration.result):
                pairs[names] = Exploration(accept_read_only(exploration.result, names))
    return Scan(pairs)


def has_no_write(result: ExplorationResult) -> bool:
    """Return whether the search found nothing to write, and no error that could explain that."""
    reason = result.stop and result.stop.reason
    return reason is StopReason.NO_COMMITTED_WRITE and not result.handled_errors


def accept_read_only(result: ExplorationResult, names: Sequence[str]) -> ExplorationResult:
    """Return `result` as safe: sessions that only read cannot affect each other."""
    assumptions = [
        f"The operation {name} is meant only to read: from these starting rows, it wrote nothing."
        for name in dict.fromkeys(names)
    ]
    return replace(
        result, verdict=Verdict.SAFE, stop=None, assumptions=[*result.assumptions, *assumptions]
    )


def _list_unique_names(callables: Sequence[Function]) -> list[str]:
    """Name each callable by its function, with its position if that is missing or ambiguous."""
    names = [get_name(function) for function in callables]
    return [
        name if name and names.count(name) == 1 else f"{name or 'callable'} {position}"
        for position, name in enumerate(names, 1)
    ]
