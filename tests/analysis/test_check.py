from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scenarios import generate_scenario, load_scenario
from tests.verdicts import build_table_scenarios
from writeskew.model.analysis.bfs import search_state_space
from writeskew.model.analysis.check import check_scenario
from writeskew.model.analysis.counterexample import is_reproduced_in_every_waiter_order
from writeskew.model.analysis.search_result import FaultKind
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.simulation import report
from writeskew.model.simulation.event_loop import simulate_scenario

GUARDS_DOC = Path(__file__).parents[2] / "docs/guards.md"
SMALL_BUDGET = 20_000

small_scenarios = st.integers(0, 10**6).map(lambda seed: generate_scenario(seed, max_runs=3))


def check_request(**request):
    return check_scenario(load_scenario(request))


def get_faults_and_grant(result):
    return set(result.faults), result.can_grant


@pytest.mark.parametrize("race", CATALOG)
def test_documented_verdict_table_matches_check(race):
    lines = GUARDS_DOC.read_text().replace("**", "").splitlines()
    for guard, scenarios in build_table_scenarios(race).items():
        verdicts = " | ".join(check_scenario(scenario)["verdict"] for scenario in scenarios)
        assert f"| `{guard}` | {verdicts} |" in lines


@pytest.mark.parametrize(
    ("guard", "runs"), [("advisory_lock", 32), ("quota_row", 32), ("serializable", 8)]
)
def test_common_guards_are_proved_within_default_budget(guard, runs):
    assert check_request(guard=guard, runs=runs, retries=3)["verdict"] == "safe"


def test_exhausted_budget_is_inconclusive():
    scenario = load_scenario({"guard": "advisory_lock", "runs": 8})
    required_work = check_scenario(scenario)["work"]
    for budget in (1, 200, *range(500, required_work, 250), required_work - 1):
        response = check_scenario(scenario, budget)
        assert response["verdict"] == "inconclusive"
        assert response["work"] <= budget
    assert check_scenario(scenario, 2 * required_work)["verdict"] == "safe"


def test_guard_that_holds_at_one_timing_is_unsafe():
    counterexample = check_request(guard="conditional_insert")["counterexample"]
    kinds = [step["kind"] for step in counterexample["steps"]]
    assert kinds == ["read", "read", "begin", "insert", "begin", "insert", "commit", "commit"]
    assert (counterexample["request"]["gap_ms"], counterexample["request"]["order"]) == (0, None)


def test_counterexample_omits_unneeded_runs():
    assert check_request(runs=500)["counterexample"]["request"]["runs"] == 2


def test_counterexample_uses_explicit_schedule_if_timings_cannot_reproduce_it():
    guard = [{"step": "lock_credits", "nowait": True}, "insert"]
    request = check_request(guard=guard)["counterexample"]["request"]
    assert not report.compute_metrics(simulate_scenario(load_scenario(request)))["invariant_held"]
    assert request["order"]


def test_violation_that_depends_on_waiter_order_is_not_replayable():
    """Run 3 ignores the quota, which exceeds the limit only if run 2 took the last credit."""
    ignores_result = [{"step": "update_quota", "ignore_result": True}, "insert"]
    request = {"guard": "quota_row", "runs": [{}, {}, {"guard": ignores_result}], "limit": 3}
    assert is_reproduced_in_every_waiter_order(
        FaultKind.BREACH, load_scenario({**request, "gap_ms": 600})
    )
    assert not is_reproduced_in_every_waiter_order(
        FaultKind.BREACH, load_scenario({**request, "gap_ms": 0})
    )


@pytest.mark.parametrize(
    ("first", "then", "isolation", "verdict"),
    [
        ("advisory_lock", ["count"], "repeatable_read", "unsafe"),
        ("lock_row", ["count"], "repeatable_read", "unsafe"),
        ("lock_credits", [], "read_committed", "unsafe"),
        ("advisory_lock", ["count"], "read_committed", "safe"),
        ("advisory_lock", ["count"], "serializable", "safe"),
        ("lock_table", ["count"], "repeatable_read", "safe"),
    ],
)
def test_commit_between_snapshot_and_try_lock_is_explored(first, then, isolation, verdict):
    response = check_request(
        guard=[{"step": first, "nowait": True}, *then, "insert"], isolation=isolation
    )
    assert response["verdict"] == verdict
    if counterexample := response["counterexample"]:
        assert not counterexample["replayable"]
        assert "tried its lock just after" in counterexample["cause"]
        assert not report.compute_metrics(
            simulate_scenario(load_scenario(counterexample["request"]))
        )["invariant_held"]


def test_search_terminates_for_guard_with_early_commit():
    guard = ["update_version", "commit", "count", "insert"]
    result = search_state_space(
        load_scenario({"guard": guard, "isolation": "serializable"}), 10 * SMALL_BUDGET
    )
    assert (result.is_complete, result.faults) == (True, {})


def test_boundary_states_reserve_budget_for_given_scenario():
    request = {
        "guard": ["update_version", "commit", "count", "insert"],
        "isolation": "serializable",
    }
    response = check_scenario(load_scenario(request), 10 * SMALL_BUDGET)
    assert [start["verdict"] for start in response["starts"]][:2] == ["safe", "inconclusive"]


def test_counterexample_keeps_violating_run_of_many():
    runs = [{}] * 999 + [{"guard": "none", "channel": "the culprit"}]
    request = check_request(guard="advisory_lock", runs=runs)["counterexample"]["request"]
    assert [run["channel"] for run in request["runs"]] == [None, "the culprit"]


def test_individually_safe_guards_can_be_unsafe_together():
    response = check_request(runs=[{"guard": "advisory_lock"}, {"guard": "lock_customer_row"}])
    assert "does not use the same guard" in response["counterexample"]["cause"]


@settings(max_examples=150)
@given(small_scenarios)
def test_simulations_exhibit_only_faults_found_by_search(scenario):
    result = search_state_space(scenario, SMALL_BUDGET)
    for seed in range(10 if result.is_complete and not scenario.starts_over_limit else 0):
        metrics = report.compute_metrics(
            simulate_scenario(scenario._replace(seed=seed, jitter_ms=4 * seed))
        )
        assert metrics["invariant_held"] or FaultKind.BREACH in result.faults
        assert FaultKind.DEADLOCK in result.faults or not metrics["deadlocks"]
        assert FaultKind.PAID_TWICE in result.faults or not metrics["duplicate_grants"]


def test_reductions_preserve_faults():
    compared_count = 0
    for seed in range(200):
        scenario = generate_scenario(seed, max_runs=3)
        unreduced = search_state_space(scenario, SMALL_BUDGET, reduce=False)
        if unreduced.is_complete:
            assert get_faults_and_grant(
                search_state_space(scenario, 10 * SMALL_BUDGET)
            ) == get_faults_and_grant(unreduced), seed
            compared_count += 1
    assert compared_count > 100
