import pytest

from tests.scenarios import generate_scenario
from writeskew.conformance import stress_test
from writeskew.conformance.stress_test import run_stress_test
from writeskew.conformance.temporary_schema import TemporarySchema
from writeskew.conformance.verify import verify_scenario
from writeskew.model.scenario import Scenario
from writeskew.postgres import OperationalError
from writeskew.schemas.scenario import SCENARIO

TRIALS = 20


@pytest.fixture
def run_trials(workspace):
    def run_trials(trials=TRIALS, **request):
        return run_stress_test(SCENARIO.deserialize(request)["scenario"], workspace, trials)

    return run_trials


def get_nonzero_outcomes(response):
    return {name: count for name, count in response["outcomes"].items() if count}


def test_unconditional_update_duplicates_effect_in_every_trial(run_trials):
    response = run_trials(scenario="single_operation")
    assert (response["trials"], response["violations"]) == (TRIALS, TRIALS)
    assert response["final_counts"] == {"2": TRIALS}
    assert len(response["evidence"]["final_rows"]["effects"]) == 2


def test_conditional_update_commits_once_and_loser_rereads(run_trials):
    response = run_trials(scenario="single_operation", guard="conditional_update")
    assert response["violations"] == 0
    assert get_nonzero_outcomes(response) == {"committed": TRIALS, "precondition_failed": TRIALS}
    evidence = response["evidence"]
    winner, loser = sorted(evidence["runs"], key=lambda row: row["outcome"])
    assert winner["backend_pid"] != loser["backend_pid"]
    assert winner["saw"] == loser["saw"] == {"state": "absent", "version": 100}
    assert [row["statements"][2]["rows"] for row in (winner, loser)] == [[[101]], []]
    assert loser["reconciled"] == {"state": "committed", "version": 101}
    assert evidence["final_rows"]["operations"] == [{"id": 1, "state": "committed", "version": 101}]


@pytest.mark.parametrize(
    "guard", ["none", "version_check", "conditional_insert", "recheck", "lock_existing_rows"]
)
def test_unsafe_guard_is_violated_in_every_trial(run_trials, guard):
    assert run_trials(guard=guard)["violations"] == TRIALS


@pytest.mark.parametrize(
    "guard",
    [
        "quota_row",
        "advisory_lock",
        "serializable",
        "unique_slot",
        "quota_trigger",
        "customer_version",
    ],
)
def test_safe_guard_reaches_exact_limit_in_every_trial(run_trials, guard):
    response = run_trials(guard=guard, runs=4, limit=3, idempotency_key="stable", retries=20)
    assert response["final_counts"] == {"3": TRIALS}
    assert get_nonzero_outcomes(response) == {"granted": 2 * TRIALS, "limit_reached": 2 * TRIALS}


def test_trials_continue_after_tables_are_recreated(run_trials, monkeypatch):
    monkeypatch.setattr(stress_test, "_TRIALS_PER_SCHEMA", 3)
    assert run_trials(guard="quota_trigger")["final_counts"] == {"2": TRIALS}


def test_back_office_bypasses_guard(run_trials):
    response = run_trials(guard="quota_row", back_office=True)
    assert response["violations"] == TRIALS
    assert response["evidence"]["back_office"]["outcome"] == "granted"


def test_customers_are_counted_separately(run_trials):
    assert run_trials(runs=3, customers=3)["final_counts"] == {"2": TRIALS}


@pytest.mark.parametrize(("key", "duplicates"), [("per_retry", TRIALS), ("stable", 0)])
def test_only_stable_key_prevents_duplicate_grant(run_trials, key, duplicates):
    response = run_trials(runs=1, limit=5, run_timeout_ms=1000, idempotency_key=key)
    assert response["duplicate_grants"] == duplicates
    assert response["evidence"]["runs"][1]["redispatch_of"] == 1


def test_run_finished_before_timeout_is_not_redispatched(run_trials):
    assert get_nonzero_outcomes(run_trials(runs=1, run_timeout_ms=60_000)) == {"granted": TRIALS}


def test_server_deadlock_check_selects_victim(run_trials):
    response = run_trials(trials=50, guard=["insert", "think", "lock_row"], retries=0, limit=9)
    assert response["sqlstates"]["40P01"] == response["outcomes"]["deadlock"] > 0


def test_evidence_has_typed_values(run_trials):
    response = run_trials(
        trials=1, runs=1, guard=[{"step": "advisory_lock", "nowait": True}, "insert"]
    )
    read, begin, lock, *_ = response["evidence"]["runs"][0]["statements"]
    assert (read["rows"][0][0], read["row_count"]) == (1, 1)
    assert (begin["rows"], begin["row_count"]) == ([], None)
    assert lock["rows"][0][-1] is True


def test_lock_timeout_is_distinguished_from_nowait(run_trials):
    timed = run_trials(trials=3, guard="advisory_lock", lock_timeout_ms=5, write_ms=1000)
    assert get_nonzero_outcomes(timed) == {"granted": 3, "lock_timeout": 3}
    nowait = run_trials(
        guard=[{"step": "lock_row", "nowait": True}, "insert"], lock_timeout_ms=5000
    )
    assert get_nonzero_outcomes(nowait) == {"granted": TRIALS, "lock_unavailable": TRIALS}
    assert nowait["sqlstates"] == {"55P03": TRIALS}


def test_evidence_prefers_violating_trial(workspace):
    def disable_triggers(trial_count):
        workspace.execute("ALTER TABLE credits DISABLE TRIGGER USER")

    response = run_stress_test(Scenario(guard="quota_trigger"), workspace, 3, disable_triggers)
    assert response["violations"] == 2
    assert (response["evidence"]["trial"], response["evidence"]["final_credits"]) == (2, 3)


def test_stress_test_leaves_no_timer_setting(run_trials, workspace):
    run_trials(trials=1, lock_timeout_ms=1)
    assert verify_scenario(Scenario(guard="advisory_lock", gap_ms=0, runs=5), workspace)["agrees"]


@pytest.mark.parametrize("seed", range(30))
def test_random_scenario_grants_match_rows(workspace, seed):
    scenario = generate_scenario(seed)
    evidence = run_stress_test(scenario, workspace, 2)["evidence"]
    writers = [*evidence["runs"], *filter(None, [evidence["back_office"]])]
    grants = sum(row["outcome"] in ("granted", "committed") for row in writers)
    rows = evidence["final_rows"]
    if scenario.scenario == "single_operation":
        assert len(rows["effects"]) == grants
    else:
        earlier = "SELECT count(*) FROM credits WHERE month < '2027-01-01'"
        ((seeded,),) = workspace.execute(earlier)
        seeded += len(rows["customers"]) * scenario.existing_credits
        assert sum(row["id"] > seeded for row in rows["credits"]) == grants


def test_lost_connection_raises_operational_error(postgres_dsn):
    workspace = TemporarySchema(postgres_dsn)

    def terminate_backend(trial_count):
        pid = workspace.connections[0].pid
        workspace.execute(f"SELECT pg_terminate_backend({pid}, 5000)")

    with pytest.raises(OperationalError, match=r"terminating connection|was lost"), workspace:
        run_stress_test(Scenario(guard="advisory_lock"), workspace, 5, terminate_backend)
