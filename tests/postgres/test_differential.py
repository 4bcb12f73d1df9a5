"""The model against a real server. `make conformance` runs these scenarios by the ten thousand."""

from contextlib import closing
from functools import partial
from random import Random

import pytest

from tests.batches import create_batches
from tests.scenarios import generate_scenario, load_scenario
from writeskew.conformance.trace_matching import match_trace
from writeskew.conformance.verify import verify_scenario
from writeskew.model.engine import operations, ssi
from writeskew.model.engine.database import ModelDatabase
from writeskew.model.simulation.event_loop import EventLoop
from writeskew.model.simulation.timers import LockTimers
from writeskew.postgres.connection import Connection


@pytest.mark.parametrize("seeds", create_batches(range(600), 200))
def test_random_scenarios_agree(workspace, seeds):
    for seed in seeds:
        result = verify_scenario(generate_scenario(seed), workspace)
        assert result["agrees"], (seed, result["first_difference"])


@pytest.mark.parametrize(
    "request_",
    [
        # A second SELECT ... FOR follows an update's chain and waits there before it gets 40001.
        {
            "guard": [{"step": "lock_row", "row": "quota"}, "update_quota", "insert"],
            "runs": [{}, {}, {"isolation": "repeatable_read"}],
            "limit": 9,
        },
        # FOR UPDATE on a changed row first waits for the foreign keys that lock the old version.
        {
            "guard": ["insert", "lock_row"],
            "runs": [{"guard": "customer_version", "write_ms": 1}]
            + [{"start_ms": ms} for ms in (14, 15)],
            "isolation": "serializable",
            "statement_ms": 10,
            "limit": 9,
        },
        # The slot comes from a count in an earlier transaction.
        {"guard": {"steps": ["count", "commit", "insert"], "unique_slots": True}, "limit": 4},
        # Triggers that are woken together run side by side.
        {
            "guard": {
                "steps": ["insert"],
                "trigger": [{"step": "lock_row", "mode": "share"}, "lock_row"],
            },
            "runs": 4,
        },
        # Credits commit out of the order of their ids.
        {
            "guard": "lock_existing_rows",
            "existing_credits": 0,
            "limit": 9,
            "lock_timeout_ms": 25,
            "runs": [{"write_ms": 30}, {"write_ms": 1}]
            + [{"start_ms": ms} for ms in (20, 21, 31, 32)],
        },
    ],
)
def test_edge_cases_agree(workspace, request_):
    result = verify_scenario(load_scenario({"gap_ms": 0, **request_}), workspace)
    assert result["agrees"], result["first_difference"]


def test_wait_started_in_explicit_schedule_keeps_timer(workspace):
    scenario = generate_scenario(3568)
    assert scenario.order
    assert verify_scenario(scenario, workspace)["agrees"]


def test_foreign_key_locker_of_old_version_may_wait_for_new_version(workspace):
    """Which of the woken waiters locks the new version first is the server's choice."""
    assert all(verify_scenario(generate_scenario(8632), workspace)["agrees"] for _ in range(10))


def test_replay_waits_for_unrelated_backend(workspace, postgres_dsn, monkeypatch):
    prepare = workspace.prepare

    def prepare_and_lock(*arguments):
        connections = prepare(*arguments)
        unrelated.run(f"BEGIN; LOCK {workspace.schema}.credits IN ROW EXCLUSIVE MODE")
        unrelated.send("SELECT pg_sleep(0.5); COMMIT")
        return connections

    monkeypatch.setattr(workspace, "prepare", prepare_and_lock)
    runs = [{"guard": ["insert"]}, {"guard": [{"step": "lock_table", "mode": "share"}, "insert"]}]
    with closing(Connection(postgres_dsn)) as unrelated:
        result = verify_scenario(load_scenario({"runs": runs, "gap_ms": 1}), workspace)
    assert result["agrees"], result["first_difference"]
    assert result["postgres"]["runs"][1]["lock_wait_ms"] > 0


def test_wrong_timer_rule_is_reported_as_timers_copied(workspace, monkeypatch):
    request = {"guard": "quota_row", "runs": 6, "limit": 9, "gap_ms": 0, "lock_timeout_ms": 30}
    assert not verify_scenario(load_scenario(request), workspace)["timers_copied"]
    arm = LockTimers.arm

    def start_timers_once(timers):
        waits = timers.machine.db.new_waits
        if isinstance(timers.machine.db, ModelDatabase):
            waits[:] = [number for number in waits if number not in timers._wait_start_ms]
        arm(timers)

    monkeypatch.setattr(LockTimers, "arm", start_timers_once)
    assert verify_scenario(load_scenario(request), workspace)["timers_copied"]


@pytest.mark.parametrize("seeds", create_batches(range(400), 100))
def test_trace_matching_finds_every_interleaving_of_woken_statements(seeds):
    """Three serializable inserts and a plain one, all woken by the end of a table lock."""
    scenario = generate_scenario(4319)
    for seed in seeds:
        choose = partial(lambda random, waiting: random.choice([*waiting] or [None]), Random(seed))
        assert match_trace(EventLoop.from_scenario(scenario, choose).run())[1] is None, seed


def test_any_server_order_of_many_waiters_agrees(workspace):
    scenario = load_scenario({"guard": "quota_row", "runs": 30, "limit": 12, "gap_ms": 0})
    assert all(verify_scenario(scenario, workspace)["agrees"] for _ in range(3))


@pytest.mark.parametrize(
    ("module", "name", "mutant", "request_", "expected_text"),
    [
        (
            operations,
            "take_snapshot",
            lambda *_: 1,
            {"guard": "advisory_lock", "isolation": "repeatable_read"},
            ("sees 2", "sees 1"),
        ),
        (ssi, "_is_pivot", lambda *_: False, {"guard": "serializable"}, ("commits", "40001")),
        (
            operations,
            "_fail_if_changed",
            lambda *_: None,
            {"guard": "quota_row", "isolation": "repeatable_read", "runs": 4},
            ("raises the quota", "40001"),
        ),
    ],
)
def test_mutated_model_mismatches_at_first_wrong_step(
    workspace, monkeypatch, module, name, mutant, request_, expected_text
):
    monkeypatch.setattr(module, name, mutant)
    result = verify_scenario(load_scenario({"gap_ms": 0, **request_}), workspace)
    assert not result["agrees"]
    assert expected_text[0] in result["first_difference"]["model"]["message"]
    assert expected_text[1] in result["first_difference"]["postgres"]["message"]
