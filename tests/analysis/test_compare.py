import pytest

from tests.scenarios import generate_scenario, load_scenario
from tests.verdicts import FAILING_REQUESTS
from writeskew.model.analysis.budget import WorkBudget, WorkBudgetError
from writeskew.model.analysis.check import check_scenario
from writeskew.model.analysis.compare import compare_guards
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.guards.steps import Guard, GuardStep
from writeskew.model.scenario import DEFAULT_SCENARIOS, RunSpec, Scenario, ScheduleEntry
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.model.simulation.report import compute_metrics

SAFE_GUARDS = {
    "quota_row",
    "advisory_lock",
    "serializable",
    "lock_customer_row",
    "unique_slot",
    "quota_trigger",
    "customer_version",
}


def make_guard(*steps, **options):
    return Guard(tuple(map(GuardStep, steps)), **options)


def get_rows_by_guard(response):
    return {row["guard"]: row for row in response["rows"]}


def find_guards_with(response, **values):
    return {
        name for name, row in get_rows_by_guard(response).items() if values.items() <= row.items()
    }


def test_default_comparison_separates_safe_guards():
    response = compare_guards(Scenario())
    assert list(get_rows_by_guard(response)) == list(CATALOG["credit_limit"])
    assert find_guards_with(response, verdict="safe") == SAFE_GUARDS
    assert find_guards_with(response, survives_bypass=True) == {"unique_slot", "quota_trigger"}
    row = get_rows_by_guard(response)["conditional_insert"]
    assert (row["metrics"]["invariant_held"], row["verdict"]) == (True, "unsafe")
    assert response["recommendation"]["guard"] == "quota_trigger"
    assert "survives a write path that skips it" in response["recommendation"]["reason"]


def test_single_operation_has_no_bypass():
    response = compare_guards(DEFAULT_SCENARIOS["single_operation"])
    assert find_guards_with(response, survives_bypass=None) == {"none", "conditional_update"}
    assert response["recommendation"]["guard"] == "conditional_update"


@pytest.mark.parametrize("seed", range(12))
def test_rows_match_simulate_and_check(seed):
    response = compare_guards(generate_scenario(seed, max_runs=3)._replace(run_timeout_ms=0))
    for row in response["rows"]:
        scenario = load_scenario(response["inputs"] | {"guard": row["definition"]})
        assert row["metrics"] == compute_metrics(simulate_scenario(scenario))
        assert row["verdict"] == check_scenario(scenario)["verdict"]
        if scenario.scenario == "credit_limit":
            bypassed = check_scenario(scenario._replace(back_office=True))["verdict"]
            assert row["survives_bypass"] == (bypassed != "unsafe")


def test_custom_scenario_guard_is_listed_once():
    custom_guard = make_guard("count", "insert", name="mine")
    assert list(get_rows_by_guard(compare_guards(Scenario(guard=custom_guard)))) == [
        "mine",
        *CATALOG["credit_limit"],
    ]
    assert list(get_rows_by_guard(compare_guards(Scenario(guard=custom_guard), ["none"]))) == [
        "mine",
        "none",
    ]
    assert list(
        get_rows_by_guard(compare_guards(Scenario(guard=custom_guard), ["none", custom_guard]))
    ) == ["none", "mine"]


def test_guard_names_are_unique_with_priority_for_built_ins():
    guards = [
        make_guard("insert"),
        make_guard("count", "insert"),
        make_guard("insert", name="none"),
        "none",
        "none",
    ]
    names = [row["guard"] for row in compare_guards(Scenario(), guards)["rows"]]
    assert names == ["own guard", "own guard (2)", "none (3)", "none", "none (2)"]


def test_run_overrides_and_schedule_are_dropped_with_notes():
    runs = (RunSpec(guard="advisory_lock", think_ms=7), RunSpec(isolation="serializable"))
    response = compare_guards(Scenario(runs=runs, order=(ScheduleEntry(1),)))
    assert find_guards_with(response, verdict="safe") == SAFE_GUARDS
    assert load_scenario(response["inputs"]) == Scenario(runs=(RunSpec(think_ms=7), RunSpec()))
    assert len(response["notes"]) == 2


def test_scenario_isolation_applies_to_every_guard():
    response = compare_guards(Scenario(isolation="repeatable_read"))
    assert find_guards_with(response, isolation="repeatable_read") == set(CATALOG["credit_limit"])
    assert {"serializable", "advisory_lock"} <= find_guards_with(response, verdict="unsafe")


@pytest.mark.parametrize(
    "fields", [{"limit": 50}, {"runs": 1}, {"customers": 2}, {"existing_credits": 2}, {"limit": 0}]
)
def test_workload_that_cannot_exceed_limit_preserves_verdicts(fields):
    response = compare_guards(Scenario(**fields))
    assert find_guards_with(response, verdict="safe") == SAFE_GUARDS
    assert response["recommendation"]["guard"] == "quota_trigger"
    assert (
        compare_guards(Scenario(**fields), ["none", "recheck"])["recommendation"]["guard"] is None
    )


@pytest.mark.parametrize("start", [{}, {"limit": 5, "existing_credits": 0}])
def test_lock_on_existing_credits_is_not_recommended(start):
    response = compare_guards(
        Scenario(**start), [make_guard("lock_credits", "count", "insert"), "advisory_lock"]
    )
    assert get_rows_by_guard(response)["own guard"]["verdict"] == "unsafe"
    assert response["recommendation"]["guard"] == "advisory_lock"


@pytest.mark.parametrize(
    ("fault", "expected_text"),
    [("deadlock", "can deadlock"), ("paid_twice", "twice"), ("never_grants", "refuses everyone")],
)
def test_failing_guard_has_caveat_and_is_not_recommended(fault, expected_text):
    scenario = load_scenario(FAILING_REQUESTS[fault])
    response = compare_guards(scenario, [scenario.guard])
    [row] = response["rows"]
    assert (row["verdict"], response["recommendation"]["guard"]) == ("fails", None)
    assert expected_text in row["caveat"]


def test_smaller_budget_never_changes_recommended_guard():
    guards = ["advisory_lock", "quota_row", "serializable"]
    recommended = {
        compare_guards(Scenario(runs=12, gap_ms=0), listed, budget)["recommendation"]["guard"]
        for listed in (guards, guards[::-1])
        for budget in (2_000, 10_000, 20_000, 30_000, 50_000, 200_000)
    }
    assert recommended == {None, "quota_row"}


def test_best_candidate_receives_remaining_budget():
    response = compare_guards(
        Scenario(runs=50, gap_ms=0), ["advisory_lock", "quota_row", "serializable"]
    )
    assert response["recommendation"]["guard"] == "quota_row"


def test_lost_requests_outrank_lock_waits():
    scenario = Scenario(runs=4, limit=5, gap_ms=0, retries=0, write_ms=5000)
    response = compare_guards(scenario, ["serializable", "advisory_lock"])
    assert get_rows_by_guard(response)["serializable"]["metrics"]["total_lock_wait_ms"] == 0
    assert response["recommendation"]["guard"] == "advisory_lock"
    assert "loses the fewest valid requests at this timing" in response["recommendation"]["reason"]


def test_recommendation_is_independent_of_names_and_list_order():
    entries = CATALOG["credit_limit"].values()
    renamed = [entry.guard._replace(name=f"guard {n}") for n, entry in enumerate(entries)]
    [expected] = [guard.name for guard in renamed if guard.trigger]
    for guards in (renamed, renamed[::-1]):
        assert compare_guards(Scenario(), guards)["recommendation"]["guard"] == expected


def test_statement_count_is_final_tiebreaker():
    longer = make_guard("advisory_lock", "count", "count", "insert")
    recommendation = compare_guards(Scenario(), [longer, "advisory_lock"])["recommendation"]
    assert recommendation["guard"] == "advisory_lock"
    assert "fewest statements" in recommendation["reason"]


def test_recommendation_warns_of_bypass():
    response = compare_guards(Scenario(), ["quota_row"])
    assert "skips it can still break" in response["recommendation"]["reason"]


def test_duplicate_grants_in_every_guard_suggest_stable_key():
    scenario = Scenario(run_timeout_ms=100)
    assert 'idempotency_key to "stable"' in compare_guards(scenario)["recommendation"]["reason"]
    assert (
        compare_guards(scenario._replace(idempotency_key="stable"))["recommendation"]["guard"]
        in SAFE_GUARDS
    )


def test_many_runs_keep_unsafe_and_make_safe_inconclusive():
    response = compare_guards(Scenario(runs=200, gap_ms=0), budget=150_000)
    assert find_guards_with(response, verdict="inconclusive") == SAFE_GUARDS
    assert (
        find_guards_with(response, verdict="unsafe") == set(CATALOG["credit_limit"]) - SAFE_GUARDS
    )
    assert response["recommendation"]["guard"] is None
    assert "best lead is quota_trigger" in response["recommendation"]["reason"]


def test_guard_over_budget_does_not_affect_other_rows():
    scenario = Scenario(runs=200, limit=200, gap_ms=0, retries=100)
    light, heavy = compare_guards(scenario, ["none", "serializable"], 45_000)["rows"]
    assert light["metrics"]["final_credits"] == 201
    assert (heavy["metrics"], heavy["summary"][:13]) == (None, "Not simulated")


@pytest.mark.parametrize("budget", [1, 3_000, 60_000, 200_000])
def test_total_work_stays_within_budget(monkeypatch, budget):
    budgets = []
    monkeypatch.setattr(
        "writeskew.model.analysis.compare.WorkBudget",
        lambda *settings: budgets.append(WorkBudget(*settings)) or budgets[0],
    )
    response = compare_guards(Scenario(runs=400, gap_ms=0), budget=budget)
    assert budgets[0].remaining >= 0
    assert find_guards_with(response, verdict="safe") <= SAFE_GUARDS
    assert find_guards_with(response, verdict="inconclusive")


def test_redispatches_are_charged_before_simulation():
    scenario = Scenario(runs=10_000, limit=1_000_000, run_timeout_ms=1, max_redispatches=5)
    work_budget = WorkBudget(200_000)
    with pytest.raises(WorkBudgetError):
        work_budget.run_simulation(scenario, work_budget.remaining)
    assert work_budget.remaining == 200_000


def test_duplicate_grant_is_found_under_high_limit():
    scenario = Scenario(limit=50, run_timeout_ms=10_000, idempotency_key="stable")
    early = make_guard("check_key", "advisory_lock", "count", "insert", name="early")
    late = make_guard("advisory_lock", "check_key", "count", "insert", name="late")
    response = compare_guards(scenario, [early, late])
    assert [row["verdict"] for row in response["rows"]] == ["fails", "safe"]
    assert response["recommendation"]["guard"] == "late"


def test_max_runs_under_high_limit_get_recommendation():
    response = compare_guards(Scenario(runs=10_000, limit=1_000_000))
    assert not find_guards_with(response, metrics=None) & SAFE_GUARDS
    assert find_guards_with(response, verdict="safe") == SAFE_GUARDS
    assert response["recommendation"]["guard"] == "quota_trigger"


@pytest.mark.parametrize("timing", [{"gap_ms": 0}, {"limit": 10_000}])
def test_every_guard_is_simulated_at_max_runs(timing):
    assert all(row["metrics"] for row in compare_guards(Scenario(runs=10_000, **timing))["rows"])


@pytest.mark.parametrize(("runs", "survives_bypass"), [(2, True), (300, None)])
def test_reason_claims_bypass_survival_only_as_far_as_the_row_does(runs, survives_bypass):
    response = compare_guards(Scenario(runs=runs), ["quota_row", "quota_trigger"], 150_000)
    reason = response["recommendation"]["reason"]
    assert get_rows_by_guard(response)["quota_trigger"]["survives_bypass"] is survives_bypass
    assert ("skips it." in reason) is bool(survives_bypass)
    assert ("skips it when 3 runs race" in reason) is not bool(survives_bypass)
