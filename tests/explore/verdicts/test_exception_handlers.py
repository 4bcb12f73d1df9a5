"""A function's EXCEPTION clause receives the error that ends a wait, as on a plain server."""

import pytest

CROSSWISE = "BEGIN; SELECT add(:copy); SELECT add(3 - :copy); COMMIT;"


def format_race(statements, handler="", options="", setting="", total=2):
    return f"""
        -- @setup
        CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0);
        CREATE FUNCTION add(k int) RETURNS void LANGUAGE plpgsql {setting} AS $$
        BEGIN UPDATE t SET n = n + 1 WHERE id = k; {handler} END $$;
        -- @session add copies=2 {options}
        {statements}
        -- @finally
        SELECT sum(n) = {total} FROM t;
    """


@pytest.mark.parametrize(
    "condition",
    ["deadlock_detected", "/* any */ others", "transaction_rollback", "SQLSTATE '40000'"],
)
def test_handler_receives_a_deadlock(explore, condition):
    handler = f"EXCEPTION WHEN {condition} THEN NULL;"
    result = explore(format_race(CROSSWISE, handler, "retry=40P01", total=4))
    assert (result["verdict"], result["handled_errors"]) == ("unsafe", ["40P01"])


@pytest.mark.parametrize("condition", ["query_canceled", "operator_intervention"])
def test_handler_of_a_cancel_does_not_receive_a_deadlock(explore, condition):
    handler = f"EXCEPTION WHEN {condition} THEN NULL;"
    assert explore(format_race(CROSSWISE, handler, "retry=40P01", total=4))["verdict"] == "safe"


def test_handler_reads_the_real_sqlstate(explore):
    handler = (
        "EXCEPTION WHEN OTHERS THEN IF SQLSTATE = '40P01' THEN RAISE division_by_zero; END IF;"
    )
    result = explore(format_race(CROSSWISE, handler, "retry=22012", total=4))
    assert (result["verdict"], result["handled_errors"]) == ("safe", ["22012", "40P01"])


def test_handler_does_not_apply_to_a_wait_outside_its_function(explore):
    statements = """
        BEGIN; SET LOCAL lock_timeout = '1h';
        SELECT pg_advisory_xact_lock(1), add(1);
        COMMIT;"""
    result = explore(format_race(statements, "EXCEPTION WHEN OTHERS THEN NULL;"))
    assert (result["verdict"], result["errors"], result["handled_errors"]) == ("safe", [], [])


@pytest.mark.parametrize(("timeout", "verdict"), [("'1h'", "unsafe"), ("0", "safe")])
def test_statement_timeout_that_only_a_function_handles_is_tried(explore, timeout, verdict):
    statements = f"SET statement_timeout = {timeout}; SELECT add(1);"
    result = explore(format_race(statements, "EXCEPTION WHEN query_canceled THEN NULL;"))
    assert result["verdict"] == verdict


def test_statement_timeout_that_a_function_sets_never_fires(explore):
    setting = "SET statement_timeout = '1h'"
    result = explore(format_race("SELECT add(1);", options="catch=57014", setting=setting))
    assert result["verdict"] == "safe"


def test_function_may_wait_again_after_a_timeout(explore):
    handler = "EXCEPTION WHEN lock_not_available THEN UPDATE t SET n = n + 1 WHERE id = k;"
    result = explore(format_race("SELECT add(1);", handler, setting="SET lock_timeout = '1h'"))
    assert (result["verdict"], result["handled_errors"]) == ("safe", ["55P03"])


@pytest.mark.parametrize(
    ("handler", "options"),
    [
        ("", "allow=55P03"),
        ("EXCEPTION WHEN lock_not_available THEN NULL;", ""),
        ("EXCEPTION WHEN OTHERS THEN NULL;", ""),
    ],
)
def test_lock_timeout_that_a_function_sets_is_tried(explore, handler, options):
    result = explore(format_race("SELECT add(1);", handler, options, "SET lock_timeout = '1h'"))
    assert result["verdict"] == "unsafe"
