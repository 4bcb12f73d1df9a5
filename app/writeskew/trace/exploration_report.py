"""An exploration's result together with what was explored, its expected verdict and its fixes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from writeskew.json_object import Json
from writeskew.text_format import escape_text
from writeskew.trace.exploration_json import deserialize_result, serialize_result
from writeskew.trace.exploration_result import ExplorationResult
from writeskew.trace.verdict import Verdict


class Fix(NamedTuple):
    """A repair that was proved safe. The field names are also JSON keys."""

    title: str
    race: str
    """The whole text of the repaired file."""
    diff: str
    cost: str
    """A sentence on its lock waits and retries."""
    assumes: str
    """A sentence on what must hold for it to work."""
    orders: int
    """The execution count of its proof."""


class ExplorationReport(NamedTuple):
    """The subject of a report: one race file, or one pair of a scan's operations."""

    result: ExplorationResult
    file: str = ""
    expected_verdict: Verdict | None = None
    fixes: Sequence[Fix] | None = None
    """None if no fixes were requested."""
    fixes_note: str = ""
    """Why there are no fixes, or what was not tried."""
    operations: Sequence[str] = ()
    """The names of a scan's pair."""

    @property
    def name(self) -> str:
        """The operations of a scan's pair, or else the file."""
        return " and ".join(self.operations) or self.file

    @property
    def has_passed(self) -> bool:
        """Whether the verdict is the expected one or, with none expected, exits with 0."""
        verdict = self.result.verdict
        return verdict is self.expected_verdict if self.expected_verdict else not verdict.exit_code

    @property
    def exit_code(self) -> int:
        """0 if it has passed, 2 if the search was inconclusive, and otherwise 1."""
        if self.has_passed:
            return 0
        return self.result.verdict.exit_code or 1


class InputFailure(NamedTuple):
    """A file that has no result, as when it has an input error."""

    file: str
    message: str

    @property
    def name(self) -> str:
        return self.file


type ReportEntry = ExplorationReport | InputFailure


def serialize_report(report: ExplorationReport) -> Json:
    """Return the line that `writeskew explore --json` prints for `report`."""
    return {
        "file": escape_text(report.file),
        **({"operations": list(report.operations)} if report.operations else {}),
        "expect": report.expected_verdict,
        "passed": report.has_passed,
        **serialize_result(report.result),
        "fixes": None if report.fixes is None else [fix._asdict() for fix in report.fixes],
        "fixes_note": report.fixes_note or None,
    }


def deserialize_report(data: Mapping[str, Any]) -> ExplorationReport:
    """Return the report in `data`, under the same conditions as `deserialize_result`."""
    fixes = data.get("fixes")
    return ExplorationReport(
        deserialize_result(data),
        file=data.get("file", ""),
        expected_verdict=Verdict(data["expect"]) if data.get("expect") else None,
        fixes=None if fixes is None else [Fix(**fix) for fix in fixes],
        fixes_note=data.get("fixes_note") or "",
        operations=data.get("operations", ()),
    )


def combine_exit_codes(entries: Sequence[ReportEntry]) -> int:
    """Return the exit code of a run: an input failure outranks a fault, which outranks 2."""
    if any(isinstance(entry, InputFailure) for entry in entries):
        return 2
    codes = {entry.exit_code for entry in entries if isinstance(entry, ExplorationReport)}
    return 1 if 1 in codes else max(codes, default=0)
