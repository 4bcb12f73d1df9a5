import pytest

from tests.scenarios import generate_scenario, load_scenario
from writeskew.limits import MAX_EVENTS, LimitExceededError
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.presets import PRESETS
from writeskew.model.scenario import InvalidScenarioError
from writeskew.model.simulation import report
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.model.simulation.root_cause import find_violation
from writeskew.model.simulation.state_machine import WORK_PER_EVENT

REQUESTS = {preset.id: preset.request for preset in PRESETS}


def simulate_request(**request):
    return report.build_response(simulate_scenario(load_scenario(request)), 1, 1000)


def test_jitter_is_deterministic():
    rows = simulate_request(jitter_ms=1000, seed=7, runs=3, limit=9)["runs"]
    assert [(row["read_at_ms"], row["write_at_ms"]) for row in rows] == [
        (324, 3475),
        (1251, 4323),
        (1736, 5102),
    ]


def test_lock_waits_count_as_transaction_time_and_connections():
    metrics = simulate_request(guard="advisory_lock", runs=3, gap_ms=0)["metrics"]
    assert metrics["total_transaction_ms"] == 20 + 40 + 60
    assert metrics["max_connections"] == 3
    assert metrics["valid_requests_lost"] == 0


def test_backoff_holds_no_connection():
    metrics = simulate_request(guard="serializable", gap_ms=0, retry_backoff_ms=500)["metrics"]
    assert (metrics["total_transaction_ms"], metrics["duration_ms"]) == (60, 3540)


def test_request_is_lost_only_within_limit():
    guard = [{"step": "advisory_lock", "nowait": True}, "count", "insert"]
    assert (
        simulate_request(guard=guard, runs=4, gap_ms=0, limit=3)["metrics"]["valid_requests_lost"]
        == 1
    )


def test_duplicate_grant_displaces_valid_request_within_limit():
    runs = [{}, {"start_ms": 9000, "think_ms": 10}]
    metrics = simulate_request(
        guard="quota_row", runs=runs, existing_credits=0, run_timeout_ms=2000
    )["metrics"]
    assert metrics["invariant_held"]
    assert (metrics["duplicate_grants"], metrics["valid_requests_lost"]) == (1, 1)


def test_limit_applies_per_customer():
    metrics = simulate_request(runs=3, customers=2)["metrics"]
    assert metrics["credits_by_customer"] == [3, 2]
    assert (metrics["final_credits"], metrics["over_limit_by"]) == (3, 1)


def test_node_labels_continue_after_z():
    rows = simulate_request(scenario="single_operation", runs=28)["runs"]
    assert [rows[i]["channel"] for i in (0, 25, 27)] == ["Node A", "Node Z", "Node AB"]


@pytest.mark.parametrize(
    ("preset", "cause"),
    [
        ("no_guard", "Run 2 acted on what it read at 600 ms"),
        ("version_check", "a new row changes no version"),
        ("quota_row_back_office", "The back office inserts without the guard"),
        ("count_in_transaction", "no lock made the two take turns"),
        ("counting_trigger", "The trigger counted for run 2"),
        ("lock_existing_rows", "snapshot is older than the wait"),
        ("lock_missing_row", "does not exist locks nothing"),
        ("advisory_lock_repeatable_read", "from a snapshot taken earlier"),
        ("ignored_quota", "ignored the result of its update_quota step"),
        ("mixed_isolation", "run 1 is not SERIALIZABLE too"),
        ("early_unlock", "released its lock before its own insert was committed"),
        ("early_commit", "ended before its own insert was committed"),
        ("timeout_redispatch", "had timed out was still at work"),
    ],
)
def test_summary_names_root_cause(preset, cause):
    assert cause in simulate_request(**REQUESTS[preset])["summary"]


@pytest.mark.parametrize(
    ("request_", "expected_text"),
    [
        (
            {
                "guard": {"steps": ["insert"], "trigger": ["advisory_lock", "count"]},
                "isolation": "repeatable_read",
                "gap_ms": 0,
            },
            "from a snapshot taken earlier",
        ),
        (
            {
                "scenario": "single_operation",
                "guard": ["check_state", "update_operation", "insert"],
            },
            "took its lock only afterwards",
        ),
        (
            {"guard": "unique_slot", "back_office": True, "runs": 1},
            "back office's insert failed with unique_violation",
        ),
        ({"limit": 0, "existing_credits": 0}, "no room from the start"),
        ({"scenario": "single_operation", "runs": 1}, "no race"),
    ],
)
def test_summary_matches_scenario(request_, expected_text):
    assert expected_text in simulate_request(**request_)["summary"]


@pytest.mark.parametrize(
    ("preset", "headline"),
    [
        ("insert_then_lock", "1 deadlock had to be broken."),
        ("timeout_redispatch", "A request was paid twice."),
        ("fresh_key", "A request was paid twice."),
        ("key_checked_by_select", "A request was paid twice."),
        ("ignored_conflict", "A request was paid twice."),
        ("too_few_retries", "4 valid requests got nothing."),
    ],
)
def test_headline_reports_failure_within_limit(preset, headline):
    body = simulate_request(**REQUESTS[preset])
    assert body["metrics"]["invariant_held"]
    assert (body["headline"], body["went_well"]) == (headline, False)
    assert body["summary"] == f"{headline} {body['explanation']}"


def test_every_preset_fix_succeeds():
    assert all(simulate_request(**preset.fixed)["went_well"] for preset in PRESETS if preset.fixed)


def test_reported_stale_read_precedes_other_commit():
    stale_read_count = 0
    for seed in range(1500):
        simulation = simulate_scenario(generate_scenario(seed))
        if "acted on what it read" in report.build_overview(simulation)["summary"]:
            violation = find_violation(simulation)
            assert violation.violator.start_ms <= violation.other_run.finished_at_ms, seed
            stale_read_count += 1
    assert stale_read_count > 20


def test_summary_names_writer_that_skipped_quota():
    summary = simulate_request(guard="quota_row", back_office=True, back_office_at_ms=1000)[
        "summary"
    ]
    assert "The back office wrote without raising the quota row" in summary


@pytest.mark.parametrize("seeds", [range(start, start + 250) for start in range(0, 1000, 250)])
def test_every_run_terminates_and_releases_locks(seeds):
    for seed in seeds:
        simulation = simulate_scenario(generate_scenario(seed))
        body, db = report.build_response(simulation, 1, 1000), simulation.machine.db
        assert sum(body["metrics"]["outcomes"].values()) == len(body["runs"])
        assert not any(
            [
                db.holders,
                db.queues,
                db.uncommitted_writers,
                db.unqueued_waiters,
                db.transaction_waiters,
            ]
        )
        assert simulation.machine.connection_count == 0
        for event in body["trace"]["events"]:
            assert event["message"].endswith(".")
            assert "{" not in event["message"]


@pytest.mark.parametrize("guard", CATALOG["credit_limit"])
def test_work_is_linear_in_run_count(guard):
    def measure_work(runs):
        scenario = load_scenario({"guard": guard, "runs": runs, "limit": runs, "gap_ms": 0})
        return MAX_EVENTS * WORK_PER_EVENT - simulate_scenario(scenario).machine.db.remaining_work

    assert measure_work(10_000) <= 11 * measure_work(1_000)


def test_leading_key_claim_needs_no_deadlock_timers():
    body = simulate_request(
        guard="quota_row", idempotency_key="stable", runs=10_000, limit=10_000, gap_ms=0
    )
    assert body["metrics"]["final_credits"] == 10_000


@pytest.mark.parametrize(
    "request_",
    [
        {"guard": "serializable", "retries": 100},
        {"guard": ["insert", "lock_row"], "statement_ms": 1},
    ],
)
def test_event_limit_error_names_fields_to_reduce(request_):
    with pytest.raises(LimitExceededError, match="Reduce runs"):
        simulate_request(runs=10_000, limit=10_000, gap_ms=0, **request_)


@pytest.mark.parametrize(
    ("order", "reason"),
    [
        ([1, 2, 1, 2, 2], "Move 5 cannot be made. Run 2 is waiting for a lock."),
        ([3], "Move 1 cannot be made. Run 3 is not part of this scenario"),
        ([0], "Move 1 cannot be made. The back office is not part of this scenario"),
        ([1] * 6, "Move 6 cannot be made. Run 1 has finished."),
        ([{"run": 1, "action": "wake"}], "has not just been woken"),
    ],
)
def test_disabled_transition_error_names_entry(order, reason):
    with pytest.raises(InvalidScenarioError, match=reason):
        simulate_request(guard="advisory_lock", order=order)


def test_schedule_selects_woken_waiter():
    order = [1, 2, 3, 1, 2, 3, 1, 1, {"run": 3, "action": "wake"}]
    rows = simulate_request(guard="quota_row", runs=3, limit=3, order=order)["runs"]
    assert [row["outcome"] for row in rows] == ["granted", "limit_reached", "granted"]
