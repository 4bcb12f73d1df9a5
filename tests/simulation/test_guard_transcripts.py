"""The expected transcript of each guard, including failures.

Each line is a time in ms and its events. The value in parentheses is a statement's result, the
count that was read, or the count after a commit.
"""

from itertools import groupby
from textwrap import dedent

from tests.scenarios import load_scenario
from writeskew.model.simulation.event_loop import simulate_scenario


def build_transcript(**request):
    def format_event(event):
        _, run, action, value = event
        if isinstance(action, str):
            detail = f"({value})" if action in ("read", "commit", "error") else ""
            return f"{run}:{action}{detail}"
        return f"{run}:{action.step.step}({value})"

    simulation = simulate_scenario(load_scenario({"gap_ms": 0, "think_ms": 100, **request}))
    events = [event for event in simulation.events if event[2] not in ("begin", "resume")]
    groups = groupby(events, lambda event: event[0])
    return (
        "".join(f"\n{at_ms} {' '.join(map(format_event, group))}" for at_ms, group in groups) + "\n"
    )


def assert_transcript(expected, **request):
    assert build_transcript(**request) == dedent(expected)


def test_unguarded_runs_act_on_stale_reads():
    assert_transcript(
        """
        0 1:read(1)
        50 2:read(1)
        100 1:insert(1)
        120 1:commit(2)
        150 2:insert(1)
        170 2:commit(3)
        """,
        gap_ms=50,
    )


def test_version_check_misses_new_row():
    assert_transcript(
        """
        0 1:read(1)
        50 2:read(1)
        100 1:check_versions(1) 1:insert(1)
        120 1:commit(2)
        150 2:check_versions(1) 2:insert(1)
        170 2:commit(3)
        """,
        guard="version_check",
        gap_ms=50,
    )


def test_quota_row_is_rechecked_after_wait_and_locked_until_rollback():
    assert_transcript(
        """
        0 1:read(1) 2:read(1) 3:read(1)
        100 1:update_quota(1) 1:insert(1) 2:wait 3:wait
        120 1:commit(2) 2:update_quota(0)
        140 2:rollback 3:update_quota(0)
        160 3:rollback
        """,
        guard="quota_row",
        runs=3,
    )


def test_conditional_insert_misses_uncommitted_row():
    assert_transcript(
        """
        0 1:read(1) 2:read(1)
        100 1:insert_if_below_limit(1) 2:insert_if_below_limit(1)
        120 1:commit(2) 2:commit(3)
        """,
        guard="conditional_insert",
    )


def test_count_after_advisory_lock_is_current_at_read_committed():
    assert_transcript(
        """
        0 1:read(1) 2:read(1)
        100 1:advisory_lock(1) 1:count(1) 1:insert(1) 2:wait
        120 1:commit(2) 2:advisory_lock(1) 2:count(2)
        140 2:rollback
        """,
        guard="advisory_lock",
    )


def test_count_after_row_lock_is_stale_at_repeatable_read():
    assert_transcript(
        """
        0 1:read(1) 2:read(1)
        100 1:lock_row(1) 1:count(1) 1:insert(1) 2:wait
        120 1:commit(2) 2:lock_row(1) 2:count(1) 2:insert(1)
        140 2:commit(3)
        """,
        guard="lock_customer_row",
        isolation="repeatable_read",
    )


def test_table_lock_precedes_snapshot_at_repeatable_read():
    assert_transcript(
        """
        0 1:read(1) 2:read(1)
        100 1:lock_table(1) 1:count(1) 1:insert(1) 2:wait
        120 1:commit(2) 2:lock_table(1) 2:count(2)
        140 2:rollback
        """,
        guard=["lock_table", "count", "insert"],
        isolation="repeatable_read",
    )


def test_serializable_aborts_second_commit_and_refuses_retry():
    assert_transcript(
        """
        0 1:read(1) 2:read(1)
        100 1:count(1) 1:insert(1) 2:count(1) 2:insert(1)
        120 1:commit(2) 2:error(serialization_error) 2:retry 2:count(2)
        140 2:rollback
        """,
        guard="serializable",
    )


def test_lock_on_existing_rows_misses_new_row():
    assert_transcript(
        """
        0 1:read(1) 2:read(1)
        100 1:lock_credits(1) 1:insert(1) 2:wait
        120 1:commit(2) 2:lock_credits(1) 2:insert(1)
        140 2:commit(3)
        """,
        guard="lock_existing_rows",
    )


def test_duplicate_slot_waits_and_fails_with_23505():
    assert_transcript(
        """
        0 1:read(1) 2:read(1)
        100 1:count(1) 1:insert(1) 2:count(1) 2:wait
        120 1:commit(2) 2:error(unique_violation) 2:retry 2:count(2)
        140 2:rollback
        """,
        guard="unique_slot",
    )


def test_quota_trigger_refuses_back_office():
    assert_transcript(
        """
        0 1:read(1)
        100 1:insert(1) 2:wait
        120 1:commit(2) 2:error(limit_reached)
        """,
        guard="quota_trigger",
        runs=1,
        back_office=True,
    )


def test_stale_customer_version_rereads_and_retries():
    assert_transcript(
        """
        0 1:read(1) 2:read(1)
        100 1:update_version(1) 1:insert(1) 2:wait
        120 1:commit(2) 2:update_version(0)
        140 2:rollback 2:reconcile 2:retry 2:update_version(1) 2:insert(1)
        160 2:commit(3)
        """,
        guard="customer_version",
        limit=3,
    )


def test_stale_node_rereads_without_retry():
    assert_transcript(
        """
        0 1:read(0) 2:read(0)
        100 1:update_version(1) 1:insert(1) 2:wait
        120 1:commit(1) 2:update_version(0)
        140 2:rollback 2:reconcile
        """,
        scenario="single_operation",
        guard="conditional_update",
    )


def test_first_waiter_is_victim_of_foreign_key_deadlock():
    assert_transcript(
        """
        0 1:read(1) 2:read(1)
        100 1:insert(1) 2:insert(1)
        101 1:wait 2:wait
        1101 1:error(deadlock) 2:lock_row(1)
        1122 2:commit(2)
        """,
        guard=["insert", "lock_row"],
        statement_ms=1,
        retries=0,
    )


def test_lock_timeout_restarts_at_head_of_row_queue():
    assert_transcript(
        """
        0 1:read(1) 2:read(1) 3:read(1)
        100 1:lock_row(1) 1:insert(1) 2:wait 3:wait
        120 1:commit(2) 2:lock_row(1) 2:insert(1)
        140 2:commit(3) 3:lock_row(1) 3:insert(1)
        160 3:commit(4)
        """,
        guard=["lock_row", "insert"],
        runs=3,
        lock_timeout_ms=30,
    )


def test_lock_timeout_does_not_restart_in_advisory_queue():
    assert_transcript(
        """
        0 1:read(1) 2:read(1) 3:read(1)
        100 1:advisory_lock(1) 1:insert(1) 2:wait 3:wait
        120 1:commit(2) 2:advisory_lock(1) 2:insert(1)
        130 3:error(lock_timeout)
        140 2:commit(3)
        """,
        guard=["advisory_lock", "insert"],
        runs=3,
        lock_timeout_ms=30,
    )


def test_slow_run_is_redispatched_up_to_max_redispatches():
    assert_transcript(
        """
        0 1:read(0)
        40 2:read(0)
        80 3:read(0)
        100 1:claim_key(1) 1:insert(1)
        120 1:commit(1)
        140 2:claim_key(0)
        160 2:rollback
        180 3:claim_key(0)
        200 3:rollback
        """,
        runs=1,
        existing_credits=0,
        run_timeout_ms=40,
        max_redispatches=2,
        idempotency_key="stable",
    )


def test_explicit_schedule_precedes_event_loop_at_one_step_per_ms():
    assert_transcript(
        """
        0 2:read(1)
        1 1:read(1)
        2 2:count(1)
        3 1:count(1)
        4 2:insert(1)
        5 2:commit(2)
        6 1:insert(1)
        26 1:commit(3)
        """,
        guard="recheck",
        order=[2, 1, 2, 1, 2, 2],
    )
