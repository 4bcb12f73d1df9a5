"""Ranking of the compared guards that have no known fault, and the recommendation.

No cost measure depends on whether a guard has been proved safe for the workload, and a measure that
is unknown because of the budget ends the ranking. So a smaller budget can leave no best candidate,
but never selects a different one.
"""

from typing import NamedTuple

from writeskew.json_object import Json
from writeskew.model.analysis.guard_evaluation import GuardEvaluation
from writeskew.model.analysis.initial_states import BOUNDARY_RUN_COUNT
from writeskew.model.analysis.search_result import FaultKind
from writeskew.model.scenario import Scenario
from writeskew.text_format import format_count, join_clauses
from writeskew.trace.verdict import Verdict

_COSTS = {
    "valid_requests_lost": "loses the fewest valid requests",
    "retries": "needs the fewest retries",
    "total_lock_wait_ms": "waits the least for locks",
}
"""The cost measures, in descending priority."""

_SURVIVES_BYPASS = "survives a write path that skips it"
_BUDGET_ADVICE = "Use fewer runs or guards, or raise the budget with `writeskew compare --budget`."


class BestCandidate(NamedTuple):
    evaluation: GuardEvaluation
    reason: str
    """A sentence that names the deciding measures."""


def find_best_candidate(evaluations: list[GuardEvaluation]) -> BestCandidate | None:
    """Rank the candidates lexicographically by score. Return None if the ranking is unknown."""
    tied = candidates = [evaluation for evaluation in evaluations if evaluation.is_candidate]
    if len(candidates) <= 1:
        return BestCandidate(tied[0], "No other guard here is free of faults.") if tied else None
    scores = {evaluation: _compute_scores(evaluation) for evaluation in candidates}
    reasons = []
    for measure in scores[tied[0]]:
        known_scores = [
            score for evaluation in tied if (score := scores[evaluation][measure]) is not None
        ]
        if len(tied) > 1 and len(known_scores) < len(tied):
            return None
        if len(set(known_scores)) > 1:
            reasons.append(measure)
            tied = [
                evaluation
                for evaluation in tied
                if scores[evaluation][measure] == min(known_scores)
            ]
    if _SURVIVES_BYPASS in reasons and not tied[0].survives_bypass:
        # The score covers only the boundary states, whereas `survives_bypass` covers the workload.
        reasons[reasons.index(_SURVIVES_BYPASS)] += f" when {BOUNDARY_RUN_COUNT} runs race"
    if len(tied) > 1:
        reasons.append(f"is listed first of {len(tied)} that no measure tells apart")
    explanation = "; of those tied, it ".join(reasons)
    reason = f"Of {len(candidates)} guards with no known fault, it {explanation}."
    if _SURVIVES_BYPASS in explanation and tied[0].survives_bypass is None:
        runs = format_count(tied[0].variant.scenario.run_count, "run")
        reason += f" Whether it survives such a write path with {runs} is not known."
    return BestCandidate(tied[0], reason)


def _compute_scores(evaluation: GuardEvaluation) -> dict[str, int | None]:
    """Return the scores, keyed by a description of the best. Lower is better; None is unknown."""
    timings = {
        "at this timing": evaluation.metrics,
        f"when {BOUNDARY_RUN_COUNT} runs start together": evaluation.simultaneous_metrics,
    }
    can_be_bypassed = (
        evaluation.bypass_result.can_have_fault(FaultKind.BREACH, boundary_only=True)
        if evaluation.bypass_result
        else False
    )
    return {
        "stays within a simulation's limit on events": evaluation.is_past_event_limit,
        **{
            f"{description} {timing}": metrics[cost] if metrics else None
            for timing, metrics in timings.items()
            for cost, description in _COSTS.items()
        },
        _SURVIVES_BYPASS: can_be_bypassed,
        "has the fewest statements": len(
            evaluation.variant.guard.steps + evaluation.variant.guard.trigger
        ),
    }


def build_recommendation(workload: Scenario, evaluations: list[GuardEvaluation]) -> Json:
    best = find_best_candidate(evaluations)
    if best and best.evaluation.verdict is Verdict.SAFE:
        return {"guard": best.evaluation.variant.name, "reason": _explain_choice(workload, best)}
    if not any(evaluation.is_candidate for evaluation in evaluations):
        return {"guard": None, "reason": _explain_no_candidate(workload, evaluations)}
    if best and best.evaluation.check_result.passed_boundary_states:
        sentences = [
            f"The best lead is {best.evaluation.variant.name}, but the budget ran out before it "
            f"was proved safe for {format_count(workload.run_count, 'run')}.",
            best.reason,
        ]
    else:
        sentences = ["The budget ran out before the guards could be ranked."]
    if proved := [
        evaluation.variant.name for evaluation in evaluations if evaluation.verdict is Verdict.SAFE
    ]:
        sentences.append(f"Proved safe so far: {join_clauses(proved)}.")
    return {"guard": None, "reason": " ".join([*sentences, _BUDGET_ADVICE])}


def _explain_choice(workload: Scenario, best: BestCandidate) -> str:
    evaluation = best.evaluation
    name, runs = evaluation.variant.name, format_count(workload.run_count, "run")
    sentences = [f"{name} is safe in every timing of {runs}, and from the contested starts."]
    if workload.starts_over_limit:
        sentences = [
            f"{name} is safe when {BOUNDARY_RUN_COUNT} runs race from the contested starts.",
            "The workload itself starts over the limit, which no guard can undo.",
        ]
    sentences.append(best.reason)
    if evaluation.metrics and (lost_count := evaluation.metrics["valid_requests_lost"]):
        sentences.append(
            f"It still loses {format_count(lost_count, 'valid request')} at this timing."
        )
    if evaluation.survives_bypass is False:
        sentences.append("A write path that skips it can still break the limit.")
    return " ".join(sentences)


def _explain_no_candidate(workload: Scenario, evaluations: list[GuardEvaluation]) -> str:
    if all(evaluation.verdict is Verdict.UNSAFE for evaluation in evaluations):
        return "Each of these guards is unsafe. Check one to see the timing that breaks it."
    reason = "Each of these guards is unsafe or fails. Check one to see how."
    if workload.idempotency_key != "stable" and any(
        evaluation.check_result.find_result_with_fault(FaultKind.PAID_TWICE)
        for evaluation in evaluations
    ):
        reason += ' To pay a request only once, set idempotency_key to "stable".'
    return reason
