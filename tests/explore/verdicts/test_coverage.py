"""A verdict of `safe` needs every schedule, and states only the assumptions that it relies on."""

import pytest

from writeskew.explore.runtime import executor, session
from writeskew.explore.runtime.options import Limits

COUNTER = """
    -- @setup
    CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0);
    -- @session add copies=2 {options}
    {statements}
    -- @invariant
    SELECT n >= 0 FROM t;
"""
INCREMENT = "UPDATE t SET n = n + 1 WHERE id = 1;"


def format_counter(statements, options=""):
    return COUNTER.format(statements=statements, options=options)


def test_branch_on_a_random_value_is_inconclusive(explore):
    statements = (
        f"SELECT random() < 0.9 AS heads \\gset\n    \\if :heads\n    {INCREMENT}\n    \\endif"
    )
    result = explore(format_counter(statements))
    assert (result["verdict"], result["stop_reason"]) == ("inconclusive", "random_values")


def test_exhausted_budget_is_inconclusive(explore):
    result = explore(format_counter(INCREMENT * 4), limits=Limits(max_executions=5))
    assert (result["verdict"], result["stop_reason"]) == ("inconclusive", "execution_limit")
    assert (result["orders"], result["complete"]) == (5, False)


def test_preemption_bound_gives_bounded(explore):
    result = explore(format_counter(INCREMENT * 3), preemption_bound=1)
    assert (result["verdict"], result["stop_reason"]) == ("bounded", "preemption_bound")
    assert (result["switches_covered"], result["complete"]) == (1, False)


def test_preemption_bound_that_excludes_nothing_gives_safe(explore):
    result = explore(format_counter(INCREMENT), preemption_bound=5)
    assert (result["verdict"], result["stop_reason"]) == ("safe", None)


@pytest.mark.parametrize(
    ("statements", "options", "handled_errors"),
    [
        ("UPDATE t SET n = 1 WHERE id = 2;", "", []),
        (f"BEGIN; {INCREMENT} ROLLBACK;", "", []),
        ("UPDATE missing SET n = 1;", "catch=42P01", ["42P01"]),
    ],
)
def test_race_without_a_committed_write_is_inconclusive(
    explore, statements, options, handled_errors
):
    result = explore(format_counter(statements, options))
    assert (result["verdict"], result["stop_reason"]) == ("inconclusive", "no_committed_write")
    assert result["handled_errors"] == handled_errors


def test_comments_and_strings_change_nothing(explore):
    words = "random() now() + interval '1 h' pg_advisory_lock(1) EXCEPTION WHEN OTHERS DROP TABLE t"
    statement = (
        f"UPDATE t /* {words} */ SET n = n + 1 WHERE id = 1 AND $${words}$$ <> ''; -- {words}"
    )
    plain, commented = (explore(format_counter(each)) for each in (INCREMENT, statement))
    for key in ("verdict", "orders", "assumptions"):
        assert commented[key] == plain[key]
    assert (plain["verdict"], plain["assumptions"]) == ("safe", [])


@pytest.mark.parametrize(
    ("statements", "options", "keyword"),
    [
        (INCREMENT * 2, "", "crashes=1"),
        (f"BEGIN; SELECT writeskew.record_effect('email'); {INCREMENT} COMMIT;", "", "crashes=1"),
        (INCREMENT, "crashes=1", "1 time"),
        (f"SELECT pg_advisory_lock(1); {INCREMENT}", "", "advisory lock"),
        (f"SET work_mem = '8MB'; {INCREMENT}", "", "settings"),
        ("UPDATE t SET n = 1 WHERE id = 1 AND now() > '2000-01-01';", "", "max_stall"),
        (f"BEGIN ISOLATION LEVEL SERIALIZABLE; {INCREMENT} COMMIT;", "retry=40001", "SERIALIZABLE"),
    ],
)
def test_workload_relies_on_one_assumption(explore, statements, options, keyword):
    (assumption,) = explore(format_counter(statements, options))["assumptions"]
    assert keyword in assumption


@pytest.mark.parametrize("level", ["read committed", "repeatable read"])
def test_result_states_its_isolation_level(explore, level):
    result = explore(format_counter(INCREMENT, "retry=40001"), isolation=level)
    assert result["isolation"] == level.replace(" ", "_")
    assert result["handled_errors"] == (["40001"] if level == "repeatable read" else [])


def test_endless_loop_that_counts_its_retries_reaches_the_step_limit(explore, monkeypatch):
    for module in (executor, session):
        monkeypatch.setattr(module, "MAX_PAUSES", 4)
    statements = f"""
        DO $$ DECLARE retries int := 0; BEGIN
            WHILE NOT pg_try_advisory_xact_lock(1) LOOP
                retries := retries + 1; PERFORM pg_sleep(0.01);
            END LOOP;
            {INCREMENT}
        END $$;
    """
    result = explore(format_counter(statements), limits=Limits(step_seconds=3))
    assert (result["verdict"], result["stop_reason"]) == ("inconclusive", "step_limit")
