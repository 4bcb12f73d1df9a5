"""The result of `Sandbox.explore`."""

import traceback
from typing import Any

from writeskew.render.exploration_text import format_report, format_source_lines
from writeskew.text_format import escape_text
from writeskew.trace.exploration_json import serialize_result
from writeskew.trace.exploration_result import ExplorationResult, StopReason
from writeskew.trace.exploration_summary import format_summary
from writeskew.trace.statement_result import Row
from writeskew.trace.verdict import Verdict


class Exploration:
    """The attributes of `result` that docs/application.md describes. Its string is the report."""

    def __init__(self, result: ExplorationResult, exception: BaseException | None = None) -> None:
        self.result = result
        self.verdict: Verdict = result.verdict
        self.summary: str = format_summary(result)
        self.orders: int = result.execution_count
        self.isolation: str = result.isolation
        self.stop_reason: StopReason | None = result.stop.reason if result.stop else None
        self.errors: list[str] = [*result.errors]
        self.handled_errors: list[str] = [*result.handled_errors]
        self.assumptions: list[str] = [*result.assumptions]
        self.observed: list[tuple[Row, ...]] = sorted(result.observed, key=repr)
        self.order: str | None = result.counterexample.schedule if result.counterexample else None
        """The counterexample's schedule, for `explore(..., order=...)`."""
        self.exception = exception
        """The first that escaped from a callable in the counterexample."""

    def assert_safe(self) -> None:
        __tracebackhide__ = True
        if self.verdict is not Verdict.SAFE:
            raise AssertionError(str(self))

    def assert_no_fault(self) -> None:
        """Like `assert_safe`, but also accept `bounded`, and a pinned order that ran to its end."""
        __tracebackhide__ = True
        has_replay_passed = self.stop_reason is StopReason.REPLAY_COMPLETED and self.order is None
        if not (has_replay_passed or self.verdict is Verdict.BOUNDED):
            self.assert_safe()

    def as_json(self) -> dict[str, Any]:
        return serialize_result(self.result)

    def __repr__(self) -> str:
        return f"<Exploration: {self.summary}>"

    def __str__(self) -> str:
        parts = [format_report(self.result)]
        if self.order is not None:
            lines = "".join(traceback.format_exception(self.exception)).splitlines()
            parts += [
                format_source_lines(self.result),
                "\n".join(map(escape_text, lines)) if self.exception else "",
                f'To run this order alone: explore(..., order="{self.order}").assert_no_fault()',
            ]
        return "\n\n".join(filter(None, parts))
