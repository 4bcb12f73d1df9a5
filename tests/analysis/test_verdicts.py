"""A verdict depends on the guard, and not on the scenario's initial state."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scenarios import generate_scenario, load_scenario
from tests.verdicts import FAILING_REQUESTS, has_fault
from writeskew.model.analysis.check import check_scenario
from writeskew.model.simulation import report
from writeskew.model.simulation.event_loop import simulate_scenario

LOCKS_CREDITS = ["lock_credits", "count", "insert"]
SAFE_GUARDS = ["advisory_lock", "quota_row", "serializable", "unique_slot", "quota_trigger"]
SMALL_BUDGET = 50_000

STARTS = [
    {},
    {"limit": 0},
    {"limit": 0, "existing_credits": 0},
    {"limit": 1},
    {"limit": 1, "existing_credits": 0},
    {"limit": 3},
    {"limit": 5, "existing_credits": 0},
    {"limit": 10_000, "existing_credits": 4000},
    {"limit": 1_000_000, "runs": 500},
    {"existing_credits": 9},
    {"runs": 1},
    {"runs": [{"start_ms": 5}]},
    {"runs": 2, "customers": 2},
    {"runs": 8, "customers": 4},
    {"runs": 1400, "customers": 700},
]


def check_request(**request):
    return check_scenario(load_scenario(request), SMALL_BUDGET)


def simulate_counterexample(counterexample):
    return report.build_overview(simulate_scenario(load_scenario(counterexample["request"])))


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("guard", ["none", LOCKS_CREDITS])
def test_unsafe_guard_is_unsafe_from_every_initial_state(guard, start):
    response = check_request(guard=guard, **start)
    assert response["verdict"] == "unsafe"
    assert not simulate_counterexample(response["counterexample"])["metrics"]["invariant_held"]


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("guard", SAFE_GUARDS)
def test_safe_guard_is_safe_from_every_initial_state(guard, start):
    assert check_request(guard=guard, **start)["verdict"] == "safe"


@pytest.mark.parametrize("start", [{"limit": 9}, {"limit": 0}, {"existing_credits": 9}])
def test_back_office_is_checked_at_every_limit(start):
    assert check_request(guard="advisory_lock", back_office=True, **start)["verdict"] == "unsafe"
    assert check_request(guard="quota_trigger", back_office=True, **start)["verdict"] == "safe"


def test_single_run_does_not_make_operation_safe():
    alone = {"scenario": "single_operation", "runs": 1}
    assert check_request(**alone)["verdict"] == "unsafe"
    assert check_request(**alone, guard="conditional_update")["verdict"] == "safe"


def test_duplicate_effect_violates_granted_at_most_once():
    assert check_request(scenario="single_operation")["properties"]["granted_at_most_once"] is False


def test_run_guard_is_checked_against_itself():
    """In the scenario as given, no two runs share a customer."""
    runs = [{"guard": ["lock_table", "count", "insert"]}, {"guard": "recheck", "customer": 2}]
    response = check_request(runs=runs)
    assert [start["verdict"] for start in response["starts"]][:2] == ["safe", "unsafe"]


def test_several_safe_run_guards_are_safe():
    guards = [["advisory_lock", *["count"] * times, "insert"] for times in (1, 2, 3, 4)]
    response = check_scenario(load_scenario({"runs": [{"guard": guard} for guard in guards]}))
    assert (response["verdict"], len(response["guards"])) == ("safe", 4)


def test_counterexample_scales_down_large_limit_and_lists_changes():
    small = check_request(limit=3)["counterexample"]
    assert small["changes"] == [{"field": "existing_credits", "given": 1, "used": 2}]
    response = check_request(limit=1_000_000)
    assert response["counterexample"]["request"]["limit"] == 2
    assert "from the last free place, and changes limit from 1,000,000 to 2." in response["summary"]


def test_counterexample_keeps_scenario_that_has_the_fault():
    counterexample = check_request(limit=4, existing_credits=2, runs=5)["counterexample"]
    assert (counterexample["start"], counterexample["changes"]) == ("as given", [])


@pytest.mark.parametrize("fault", FAILING_REQUESTS)
@pytest.mark.parametrize("start", [{}, {"runs": 1}, {"limit": 0}, {"limit": 2, "runs": 2}])
def test_fault_within_limit_fails_with_counterexample(fault, start):
    response = check_request(**FAILING_REQUESTS[fault] | start)
    counterexample = response["counterexample"]
    assert (response["verdict"], counterexample["fault"]) == ("fails", fault)
    simulation = simulate_counterexample(counterexample)
    assert has_fault(fault, simulation["metrics"])
    assert (simulation["metrics"]["invariant_held"], simulation["went_well"]) == (True, False)


@pytest.mark.parametrize(
    ("key", "verdict"), [("none", "fails"), ("per_retry", "fails"), ("stable", "safe")]
)
def test_only_stable_key_prevents_duplicate_grant(key, verdict):
    response = check_request(guard="quota_row", run_timeout_ms=1, idempotency_key=key)
    assert response["verdict"] == verdict
    assert response["properties"]["granted_at_most_once"] is (verdict == "safe")


def test_two_customer_deadlock_is_found_for_one_customer_scenario():
    response = check_request(
        guard=["advisory_lock", {"step": "lock_table", "mode": "share"}, "count", "insert"]
    )
    assert response["verdict"] == "fails"
    assert response["counterexample"]["changes"][-1] == {
        "field": "customers",
        "given": 1,
        "used": 2,
    }


def test_violation_outranks_deadlock_and_summary_lists_both():
    response = check_request(guard=["insert", "lock_row"])
    assert (response["verdict"], response["counterexample"]["fault"]) == ("unsafe", "breach")
    assert "Also, there is a timing that deadlocks." in response["summary"]


def test_verdict_lists_guard_isolation_and_initial_states():
    response = check_request(
        guard="quota_row", isolation="repeatable_read", limit=5, existing_credits=3
    )
    assert response["guards"] == [{"guard": "quota_row", "isolation": "repeatable_read"}]
    starts = [(start["limit"], start["existing_credits"]) for start in response["starts"]]
    assert starts == [(5, 3), (5, 4), (2, 0), (1, 0)]
    assert "quota_row at REPEATABLE READ, tried as given (2 runs, 3 of 5" in response["summary"]


def test_initial_state_over_limit_does_not_affect_verdict():
    response = check_request(guard="quota_trigger", existing_credits=5)
    assert response["verdict"] == "safe"
    assert "starts over the limit, with 5 of 2 credits used" in response["summary"]


@pytest.mark.parametrize("session", [True, False])
def test_only_session_lock_assumes_no_pooler(session):
    response = check_request(
        guard=[{"step": "advisory_lock", "session": session}, "count", "insert"]
    )
    assert (
        any("transaction pooler" in assumption for assumption in response["assumptions"]) is session
    )


@pytest.mark.parametrize(
    ("request_", "expected", "unexpected"),
    [
        ({"guard": ["lock_credits", "commit", "count", "insert"]}, "step ended before", "no row"),
        (
            {
                "guard": {"steps": ["advisory_lock", "insert"], "trigger": ["count"]},
                "isolation": "repeatable_read",
            },
            "snapshot",
            "no lock",
        ),
    ],
)
def test_counterexample_reports_actual_cause(request_, expected, unexpected):
    cause = check_request(**request_)["counterexample"]["cause"]
    assert expected in cause
    assert unexpected not in cause


@settings(max_examples=100)
@given(st.integers(0, 10**6))
def test_counterexamples_reproduce_and_boundary_states_cover_given_scenario(seed):
    scenario = generate_scenario(seed, max_runs=3)
    response = check_scenario(scenario, SMALL_BUDGET)
    counterexample = response["counterexample"]
    assert (counterexample is not None) == (response["verdict"] in ("unsafe", "fails"))
    if counterexample:
        assert has_fault(
            counterexample["fault"], simulate_counterexample(counterexample)["metrics"]
        )
    contested = {start["verdict"] for start in response["starts"] if start["start"] != "as given"}
    assert contested != {"safe"} or counterexample is None
