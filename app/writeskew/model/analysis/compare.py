"""Comparison of guards on one workload: metrics, verdicts and a recommendation."""

from collections.abc import Sequence
from contextlib import suppress

from writeskew.json_object import Json
from writeskew.limits import CHECK_BUDGET, LimitExceededError
from writeskew.model.analysis.budget import WorkBudget, WorkBudgetError
from writeskew.model.analysis.guard_evaluation import GuardEvaluation
from writeskew.model.analysis.guard_variants import build_variants
from writeskew.model.analysis.initial_states import BOUNDARY_RUN_COUNT
from writeskew.model.analysis.recommendation import build_recommendation, find_best_candidate
from writeskew.model.analysis.search_result import FaultKind
from writeskew.model.analysis.verdict import check_boundary_states, check_guard
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.guards.steps import Guard
from writeskew.model.scenario import Scenario
from writeskew.model.simulation import report
from writeskew.model.simulation.summary import summarize_simulation
from writeskew.trace.verdict import Verdict

# The fraction of the remaining budget that each stage may use. The rest is for later stages.
_BOUNDARY_STATES_FRACTION = 1 / 2
_CANDIDATE_SIMULATIONS_FRACTION = 7 / 8
_OTHER_SIMULATIONS_FRACTION = 15 / 16
_SINGLE_SIMULATION_FRACTION = 1 / 2
_OTHER_PROOFS_FRACTION = 3 / 4
_QUICK_PROOFS_FRACTION = 1 / 16
"""A fraction of the whole budget, not of the remainder."""

_SIMULATION_DISCOUNT = 2
"""Metrics are more useful than a longer search, which is inconclusive at many runs.

At this rate the default budget simulates the catalog at 10,000 runs, unless all runs keep retrying.
A higher rate would make that by far the slowest request.
"""

_NOT_SIMULATED = (
    "Not simulated: this timing needs more than its share of the budget. List fewer guards, "
    "use fewer runs, or raise it with `writeskew compare --budget`."
)


def compare_guards(
    scenario: Scenario, guards: Sequence[str | Guard] | None = None, budget: int = CHECK_BUDGET
) -> Json:
    workload, variants, notes = build_variants(scenario, guards or list(CATALOG[scenario.scenario]))
    work_budget = WorkBudget(budget, _SIMULATION_DISCOUNT)
    evaluations = [
        GuardEvaluation(variant, check_boundary_states(variant.scenario, work_budget, share))
        for variant, share in work_budget.iter_shares(variants, _BOUNDARY_STATES_FRACTION)
    ]
    if workload.race.has_field("back_office"):
        for evaluation, share in work_budget.iter_shares(evaluations, _BOUNDARY_STATES_FRACTION):
            _check_bypass(evaluation, work_budget, share)
    candidates = [evaluation for evaluation in evaluations if evaluation.is_candidate]
    others = [evaluation for evaluation in evaluations if not evaluation.is_candidate]
    # The candidates are simulated first, because the ranking needs their metrics.
    for evaluation in candidates:
        _simulate_simultaneous_start(evaluation, work_budget)
    _simulate_workload(candidates, work_budget, _CANDIDATE_SIMULATIONS_FRACTION)
    _search_workload(
        evaluations,
        work_budget,
        min(
            _OTHER_PROOFS_FRACTION, _QUICK_PROOFS_FRACTION * budget / max(work_budget.remaining, 1)
        ),
    )
    _simulate_workload(others, work_budget, _OTHER_SIMULATIONS_FRACTION)
    # Only the best candidate can be recommended, so its search may use the whole remainder.
    while (
        best := find_best_candidate(evaluations)
    ) and best.evaluation.verdict is Verdict.INCONCLUSIVE:
        _update_check_result(best.evaluation, work_budget, work_budget.remaining)
        if best.evaluation.is_candidate:
            break
    _search_workload(evaluations, work_budget, _OTHER_PROOFS_FRACTION)
    _search_workload_with_back_office(evaluations, work_budget)
    return {
        "inputs": workload.to_json(),
        "notes": notes,
        "rows": [evaluation.to_json() for evaluation in evaluations],
        "recommendation": build_recommendation(workload, evaluations),
    }


def _check_bypass(evaluation: GuardEvaluation, work_budget: WorkBudget, share: int) -> None:
    scenario = evaluation.variant.scenario
    if scenario.back_office or evaluation.verdict is Verdict.UNSAFE:
        evaluation.bypass_result = evaluation.check_result
    else:
        evaluation.bypass_result = check_boundary_states(
            scenario._replace(back_office=True), work_budget, share
        )


def _simulate_simultaneous_start(evaluation: GuardEvaluation, work_budget: WorkBudget) -> None:
    """Simulate runs that start together and all fit the limit, so any refusal is a lost request."""
    scenario = evaluation.variant.scenario._replace(
        runs=BOUNDARY_RUN_COUNT,
        limit=BOUNDARY_RUN_COUNT,
        existing_credits=0,
        customers=1,
        gap_ms=0,
        jitter_ms=0,
    )
    with suppress(LimitExceededError):
        evaluation.simultaneous_metrics = report.compute_metrics(
            work_budget.run_simulation(scenario, work_budget.remaining)
        )


def _simulate_workload(
    evaluations: list[GuardEvaluation], work_budget: WorkBudget, fraction: float
) -> None:
    for evaluation, share in work_budget.iter_shares(evaluations, fraction):
        # A partial simulation is useless, so one simulation may exceed its even share.
        work_limit = max(share, int(_SINGLE_SIMULATION_FRACTION * work_budget.remaining))
        try:
            simulation = work_budget.run_simulation(evaluation.variant.scenario, work_limit)
        except WorkBudgetError:
            evaluation.summary = _NOT_SIMULATED
        except LimitExceededError as error:
            evaluation.summary, evaluation.is_past_event_limit = f"Not simulated. {error}", True
        else:
            evaluation.metrics = report.compute_metrics(simulation)
            evaluation.summary = summarize_simulation(simulation, evaluation.metrics).summary


def _update_check_result(
    evaluation: GuardEvaluation, work_budget: WorkBudget, work_limit: int
) -> None:
    evaluation.check_result = check_guard(
        evaluation.variant.scenario, work_budget, work_limit, evaluation.check_result
    )


def _search_workload(
    evaluations: list[GuardEvaluation], work_budget: WorkBudget, fraction: float
) -> None:
    """Search the workload for each undecided guard. One that fails may also be unsafe."""
    undecided = [
        evaluation
        for evaluation in evaluations
        if evaluation.verdict in (Verdict.INCONCLUSIVE, Verdict.FAILS)
    ]
    for evaluation, share in work_budget.iter_shares(undecided, fraction):
        _update_check_result(evaluation, work_budget, share)


def _search_workload_with_back_office(
    evaluations: list[GuardEvaluation], work_budget: WorkBudget
) -> None:
    undecided = [
        evaluation
        for evaluation in evaluations
        if evaluation.bypass_result
        and not evaluation.bypass_result.find_result_with_fault(FaultKind.BREACH)
    ]
    for evaluation, share in work_budget.iter_shares(undecided, 1):
        assert evaluation.bypass_result
        if evaluation.variant.scenario.back_office:
            evaluation.bypass_result = evaluation.check_result
        else:
            evaluation.bypass_result = check_guard(
                evaluation.bypass_result.scenario, work_budget, share, evaluation.bypass_result
            )
