"""Each statement is a step, in whatever form it is sent, and keeps its meaning."""

import time
from contextlib import suppress
from itertools import repeat
from types import SimpleNamespace

import psycopg
import pytest
from sqlalchemy.exc import OperationalError

from tests.explore.application.refunds import (
    CONDITIONAL_INSERT,
    INSERT,
    PAID,
    TOTAL,
    WITHIN_PAYMENT,
    execute_sql,
    explore_copies,
    issue_refund,
)
from writeskew.explore.application.clock import CodeSegment
from writeskew.explore.application.statement_timeouts import StatementTimeouts


def explore_twice(shop, run_request, autocommit=False, **options):
    def handle_request():
        with psycopg.connect(shop.url, autocommit=autocommit) as connection:
            return run_request(connection)

    return shop.explore(
        handle_request, handle_request, **(options or {"invariant": WITHIN_PAYMENT})
    )


@pytest.mark.parametrize("binary", [False, True], ids=["simple", "extended"])
def test_autocommit_statement_is_two_steps(shop, binary):
    result = explore_twice(
        shop,
        lambda connection: connection.execute(CONDITIONAL_INSERT, binary=binary),
        autocommit=True,
    )
    assert result.verdict == "unsafe"


@pytest.mark.parametrize(("lock", "verdict"), [("", "unsafe"), (" FOR UPDATE", "safe")])
def test_batch_is_split_and_stays_one_transaction(shop, lock, verdict):
    def run_pipeline(connection):
        with connection.pipeline():
            connection.execute(PAID + lock)
            connection.execute(CONDITIONAL_INSERT)

    def run_multi_statement_query(connection):
        connection.execute(f"/* ; */ {PAID}{lock}; -- @x ;\n{CONDITIONAL_INSERT}")

    for run_request in (run_pipeline, run_multi_statement_query):
        assert explore_twice(shop, run_request, autocommit=True).verdict == verdict


def test_error_rolls_back_its_batch_and_skips_the_rest(shop):
    def run_request(connection):
        with pytest.raises(psycopg.errors.DivisionByZero):
            connection.execute(f"{INSERT}; SELECT 1 / 0; {INSERT}")
        with pytest.raises(psycopg.errors.DivisionByZero), connection.pipeline():
            connection.cursor().executemany(
                "INSERT INTO refunds (amount) VALUES (1 / %s)", [[1], [0], [1]]
            )
        connection.execute("UPDATE orders SET paid = paid")

    assert (
        explore_twice(shop, run_request, autocommit=True, invariant=f"SELECT ({TOTAL}) = 0").verdict
        == "safe"
    )


def test_ping_that_takes_the_snapshot_is_a_step(shop):
    def read_total():
        with psycopg.connect(shop.url) as connection:
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute("SELECT 1")
            return connection.execute(TOTAL).fetchone()[0]

    result = shop.explore(
        read_total, lambda: execute_sql(shop, INSERT), observe=lambda results: results[0]
    )
    assert result.observed == [(("0",),), (("60",),)]


def test_rows_are_copied_in_and_out(shop):
    def run_request(connection):
        with connection.cursor().copy(f"COPY ({TOTAL}) TO STDOUT") as copy:
            ((total,),) = copy.rows()
        with connection.cursor().copy("COPY refunds (amount) FROM STDIN") as copy:
            copy.write_row([60 if total == "0" else 0])

    assert explore_twice(shop, run_request).verdict == "unsafe"


def test_deferred_trigger_is_a_step_before_the_commit(shop):
    execute_sql(
        shop,
        f"""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN IF ({TOTAL}) > 100 THEN RAISE 'too much'; END IF; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER fits AFTER INSERT ON refunds INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION refuse()""",
    )
    result = explore_twice(shop, lambda connection: connection.execute(INSERT), autocommit=True)
    assert (result.verdict, result.errors) == ("unsafe", ["P0001"])


def test_session_level_lock_is_held_until_disconnection(shop):
    def run_request(connection):
        connection.execute("SELECT pg_advisory_lock(7)")
        issue_refund(connection)

    assert explore_twice(shop, run_request).verdict == "safe"


@pytest.mark.parametrize(("attempts", "verdict"), [(1, "fails"), (3, "safe")])
def test_retry_loop_receives_the_deadlock_error(shop, attempts, verdict):
    def lock_with_retries(*keys):
        for remaining_attempts in reversed(range(attempts)):
            try:
                with psycopg.connect(shop.url) as connection:
                    for key in keys:
                        connection.execute("SELECT pg_advisory_xact_lock(%s)", [key])
                    connection.execute(INSERT)
                return
            except psycopg.errors.DeadlockDetected:
                if not remaining_attempts:
                    raise

    def lock_ignoring_deadlock(*keys):
        with psycopg.connect(shop.url) as connection, suppress(psycopg.errors.DeadlockDetected):
            for key in keys:
                connection.execute("SELECT pg_advisory_xact_lock(%s)", [key])

    other = lock_with_retries if attempts == 1 else lock_ignoring_deadlock
    result = shop.explore(
        lambda: lock_with_retries(1, 2), lambda: other(2, 1), finally_="SELECT true"
    )
    assert result.verdict == verdict, result
    if verdict == "fails":
        assert isinstance(result.exception, psycopg.errors.DeadlockDetected)
        replay = shop.explore(
            lambda: lock_with_retries(1, 2), lambda: lock_with_retries(2, 1), order=result.order
        )
        assert replay.errors == ["40P01"]


@pytest.mark.parametrize("is_local", [True, False], ids=["transaction", "database"])
def test_wait_may_end_in_the_lock_timeout_that_is_set(shop, is_local):
    if not is_local:
        execute_sql(shop, f"ALTER DATABASE {shop.database_name} SET lock_timeout = '1h'")

    def run_request(connection):
        if is_local:
            connection.execute("SET LOCAL lock_timeout = '1h'")
        try:
            issue_refund(connection, " FOR UPDATE")
        except psycopg.errors.LockNotAvailable:
            connection.rollback()
            issue_refund(connection)

    assert explore_twice(shop, run_request).verdict == "unsafe"


COUNTER_SCHEMA = """
CREATE TABLE counter AS SELECT 0 AS n;
CREATE FUNCTION add() RETURNS void LANGUAGE plpgsql SET lock_timeout = '1h' AS $$
BEGIN UPDATE counter SET n = n + 1; {handler} END $$;
CREATE FUNCTION set_timeout() RETURNS text RETURN set_config('lock_timeout', '1h', true)
"""
INCREMENT = "UPDATE counter SET n = n + 1"


@pytest.mark.parametrize(
    ("statements", "verdict"),
    [
        (["SELECT add()"], "unsafe"),
        (["SELECT add(), %s"], "unsafe"),
        ([f"DO $$ BEGIN SET LOCAL lock_timeout = '1h'; {INCREMENT}; END $$"], "unsafe"),
        (["SELECT set_timeout()", INCREMENT], "unsafe"),
        (["SELECT set_timeout()", "COMMIT", INCREMENT], "safe"),
    ],
)
def test_wait_may_end_in_a_lock_timeout_that_a_function_sets(shop, statements, verdict):
    execute_sql(shop, COUNTER_SCHEMA.format(handler=""))

    def run_request(connection):
        with suppress(psycopg.errors.LockNotAvailable):
            for statement in statements:
                connection.execute(statement, [7] if "%s" in statement else None)

    assert explore_twice(shop, run_request, finally_="SELECT n = 2 FROM counter").verdict == verdict


@pytest.mark.parametrize(
    ("ignored", "verdict"), [(psycopg.errors.QueryCanceled, "unsafe"), (KeyError, "safe")]
)
def test_statement_timeout_is_part_of_the_race_if_it_is_handled(shop, ignored, verdict):
    execute_sql(shop, COUNTER_SCHEMA.format(handler=""))

    def run_request(connection):
        connection.execute("SET statement_timeout = '1h'")
        with suppress(ignored):
            connection.execute(INCREMENT)

    result = explore_twice(shop, run_request, finally_="SELECT n = 2 FROM counter")
    assert result.verdict == verdict
    assert any("timeout of 3600 s" in each for each in result.assumptions) == (verdict == "safe")
    if result.order:
        replay = explore_twice(
            shop, run_request, finally_="SELECT n = 2 FROM counter", order=result.order
        )
        assert replay.verdict == verdict


@pytest.mark.parametrize(("code_seconds", "max_stall"), [(3601, None), (0, 3601)])
def test_statement_timeout_escapes_if_a_wait_can_last_as_long(
    shop, monkeypatch, code_seconds, max_stall
):
    execute_sql(shop, COUNTER_SCHEMA.format(handler=""))
    durations = []
    clock = SimpleNamespace(time=lambda: time.time() + sum(durations))
    monkeypatch.setattr("writeskew.explore.application.session.time", clock)

    def run_request(connection):
        connection.execute("SET statement_timeout = '1h'")
        connection.execute(INCREMENT)
        durations.append(code_seconds)

    rule = "SELECT n = 2 FROM counter"
    result = explore_twice(shop, run_request, finally_=rule, max_stall=max_stall)
    assert result.verdict == "unsafe", result
    assert "57014" in result.order


def test_code_that_is_slow_in_only_one_run_does_not_reach_a_statement_timeout():
    timeouts = StatementTimeouts()
    for seconds in (9, 0.01, 9):
        paths = b"connection", b"lock", b"commit"
        durations = 9, seconds, 9
        timeouts.record_session([*map(CodeSegment, paths, repeat(0), durations)], 0)
        assert not timeouts.check_feasibility("1s")


def test_replay_skips_a_timeout_that_is_not_enabled(shop):
    execute_sql(shop, COUNTER_SCHEMA.format(handler="EXCEPTION WHEN OTHERS THEN NULL;"))

    def run_request(connection):
        connection.execute(INCREMENT)
        connection.execute("SELECT add()")

    result = explore_twice(
        shop, run_request, finally_="SELECT n = 0 FROM counter", order="1 2 2:55P03 1"
    )
    assert result.verdict == "unsafe"


@pytest.mark.parametrize("autocommit", [False, True])
def test_application_retries_a_failed_commit(shop, autocommit):
    def run_request(connection):
        connection.execute("SET default_transaction_isolation = serializable")
        connection.commit()
        for _ in range(2):
            try:
                connection.execute(CONDITIONAL_INSERT)
                connection.commit()
                return
            except psycopg.errors.SerializationFailure:
                connection.rollback()

    result = explore_twice(shop, run_request, autocommit)
    assert result.verdict == "safe", result


def test_two_transactions_of_one_callable_are_both_ordered(shop):
    def run_request(connection):
        connection.execute(PAID)
        with psycopg.connect(shop.url) as other:
            issue_refund(other)

    assert explore_twice(shop, run_request).verdict == "unsafe"


def test_setting_of_a_pooled_connection_ends_with_its_execution(shop, engine):
    def handle_request():
        with engine.connect() as connection, suppress(OperationalError):
            connection.exec_driver_sql(CONDITIONAL_INSERT)
            connection.commit()
            connection.exec_driver_sql("SET default_transaction_isolation = serializable")
            connection.commit()

    explore_copies(shop, handle_request, "unsafe")


def test_statement_with_parameters_is_preempted_after_its_arrival(shop):
    execute_sql(shop, "CREATE TABLE versions (number int, at timestamptz)")

    def append_version():
        execute_sql(
            shop,
            "INSERT INTO versions SELECT count(*) + %s, statement_timestamp() FROM versions",
            (1,),
        )

    inversions = "SELECT FROM versions a, versions b WHERE a.number < b.number AND a.at > b.at"
    explore_copies(shop, append_version, "unsafe", invariant=f"SELECT NOT EXISTS ({inversions})")
