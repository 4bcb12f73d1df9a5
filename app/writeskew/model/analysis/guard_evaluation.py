"""The results of a comparison for one guard."""

from dataclasses import dataclass

from writeskew.json_object import Json
from writeskew.model.analysis.assumptions import list_assumptions
from writeskew.model.analysis.guard_variants import GuardVariant
from writeskew.model.analysis.initial_states import BOUNDARY_RUN_COUNT
from writeskew.model.analysis.search_result import FaultKind
from writeskew.model.analysis.verdict import CheckResult
from writeskew.trace.verdict import Verdict


@dataclass(eq=False)
class GuardEvaluation:
    variant: GuardVariant
    check_result: CheckResult
    bypass_result: CheckResult | None = None
    """The result with the back office enabled, or None if the race has no back office."""
    metrics: Json | None = None
    simultaneous_metrics: Json | None = None
    """The metrics of BOUNDARY_RUN_COUNT runs that start together, at any workload timing."""
    summary: str = ""
    is_past_event_limit: bool = False
    """The simulation exceeds MAX_EVENTS, so no budget is sufficient."""

    @property
    def verdict(self) -> Verdict:
        return self.check_result.verdict

    @property
    def is_candidate(self) -> bool:
        return not self.check_result.faults

    @property
    def survives_bypass(self) -> bool | None:
        if self.bypass_result is None:
            return None
        if self.verdict is Verdict.UNSAFE:
            return False
        can_break = self.bypass_result.can_have_fault(FaultKind.BREACH)
        return None if can_break is None else not can_break

    def to_json(self) -> Json:
        scenario = self.variant.scenario
        if self.bypass_result and self.bypass_result.verdict is Verdict.SAFE:
            # A guard that survives the back office need not assume that there is none.
            scenario = self.bypass_result.scenario
        return {
            **self.variant.to_json(),
            "metrics": self.metrics,
            "summary": self.summary,
            "verdict": self.verdict.value,
            "survives_bypass": self.survives_bypass,
            "caveat": self._build_caveat(),
            "assumptions": list_assumptions(scenario),
        }

    def _build_caveat(self) -> str | None:
        """Describe the faults or the incompleteness that the verdict alone omits."""
        if self.verdict is Verdict.INCONCLUSIVE:
            if self.check_result.passed_boundary_states:
                return (
                    f"The budget ran out. It is safe when {BOUNDARY_RUN_COUNT} runs race, "
                    "which proves nothing for more."
                )
            return "The budget ran out."
        caveats = []
        for fault in self.check_result.faults:
            if fault is FaultKind.NEVER_GRANTS:
                caveats.append("It refuses everyone, even where there is room.")
            elif fault is FaultKind.DEADLOCK:
                caveats.append("It can deadlock.")
            elif (
                fault is FaultKind.PAID_TWICE and self.variant.scenario.idempotency_key == "stable"
            ):
                caveats.append("It can pay one request twice.")
            elif fault is FaultKind.PAID_TWICE:
                caveats.append("It can pay one request twice without a stable idempotency key.")
        return " ".join(caveats) or None
