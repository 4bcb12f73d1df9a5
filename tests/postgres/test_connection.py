import os
import resource
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from writeskew.postgres import OperationalError, QueryTimeoutError
from writeskew.postgres.connection import Connection, QueryError, format_array
from writeskew.postgres.lock_monitor import LockMonitor
from writeskew.trace.statement_result import StatementResult


@pytest.fixture
def connection(connect):
    return connect()


def execute_query(connection, sql, copy_rows=None):
    connection.send(sql, copy_rows)
    return connection.wait()


def test_a_statement_is_sent_without_waiting_for_its_result(connect):
    holder, waiter = connect(), connect()
    holder.run("BEGIN; SELECT pg_advisory_xact_lock(1)")
    waiter.send("SELECT 7 FROM pg_advisory_xact_lock(1)")
    assert waiter.receive() is None
    with pytest.raises(QueryTimeoutError):
        waiter.wait(0.01)
    assert waiter.is_busy
    holder.run("COMMIT")
    assert waiter.wait().rows == (("7",),)
    assert not waiter.is_busy


@pytest.mark.parametrize(
    ("sql", "result"),
    [
        (
            "SELECT 'é' AS a, NULL AS b, '' AS c",
            StatementResult("SELECT 1", ("a", "b", "c"), (("é", None, ""),), 1),
        ),
        ("SELECT 1 AS a WHERE false", StatementResult("SELECT 0", ("a",), (), 0)),
        ("CREATE TABLE t (a int)", StatementResult("CREATE TABLE")),
        (
            "CREATE TABLE t (a int); INSERT INTO t VALUES (1), (2)",
            StatementResult("INSERT 0 2", (), (), 2),
        ),
        ("-- Nothing", StatementResult()),
    ],
)
def test_every_outcome_is_a_statement_result(connection, sql, result):
    assert execute_query(connection, sql) == result


def test_rows_beyond_max_rows_are_counted(connection):
    connection.send("SELECT generate_series(1, 1000)")
    result = connection.wait(max_rows=2)
    assert (result.rows, result.row_count) == ((("1",), ("2",)), 1000)


def test_latest_rows_are_available_as_python_values(connection):
    connection.run("""SELECT 1, true, ARRAY['a'], '{"b": null}'::json""")
    assert connection.get_typed_rows() == [(1, True, ["a"], {"b": None})]


def test_any_sqlstate_is_a_result_and_the_connection_stays_usable(connection):
    error = "RAISE 'no' USING ERRCODE = 'ZZ123', DETAIL = 'Why.', HINT = 'How.'"
    result = execute_query(connection, f"BEGIN; DO $$ BEGIN {error}; END $$")
    context = "PL/pgSQL function inline_code_block line 1 at RAISE"
    assert result == StatementResult(
        sqlstate="ZZ123", message="no", detail="Why. How.", context=context
    )
    assert connection.get_error_routine() == "exec_stmt_raise"
    assert connection.in_failed_transaction
    connection.run("ROLLBACK")
    assert not connection.in_transaction
    assert execute_query(connection, "SELECT absent").position == 8


def test_error_in_an_internal_statement_is_raised(connection):
    with pytest.raises(QueryError, match="22012"):
        connection.run("SELECT 1 / 0")


@pytest.mark.parametrize(("ending", "sqlstate"), [("COMMIT", "23505"), ("ROLLBACK", None)])
def test_a_commit_can_block_and_then_fail_or_succeed(connect, ending, sqlstate):
    first, second = connect(), connect()
    first.run("CREATE TABLE t (a int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    for each in (first, second):
        each.run("BEGIN; INSERT INTO t VALUES (1)")
    second.send("COMMIT")
    quiescent_state = LockMonitor(connect()).wait_until_quiescent([second], lambda pid: True, 30)
    assert quiescent_state == ({}, {second: {first.pid}})
    first.run(ending)
    assert second.wait().sqlstate == sqlstate
    assert not second.in_transaction


def test_copy_sends_its_rows_and_leaves_the_connection_usable(connection):
    connection.run("CREATE TABLE t (a int)")
    assert execute_query(connection, "COPY t FROM stdin", "1\n" * 500_000).row_count == 500_000
    assert execute_query(connection, "COPY t TO stdout").tag == "COPY 500000"
    assert "no rows follow" in execute_query(connection, "COPY t FROM stdin").message
    assert execute_query(connection, "COPY t FROM stdin", "one\n").sqlstate == "22P02"
    assert connection.run("SELECT count(*) FROM t") == (("500000",),)


def test_large_statement_and_result_are_transferred_completely(connection):
    text = "x" * 20_000_000
    assert connection.run(f"SELECT '{text}'") == ((text,),)


def test_monitor_waits_for_a_large_statement(connect):
    sender = connect()
    sender.send(f"SELECT length('{'x' * 20_000_000}')")
    results, _ = LockMonitor(connect()).wait_until_quiescent([sender], lambda pid: True, 10)
    assert results[sender].rows == (("20000000",),)


def test_send_does_not_wait_for_the_result_on_a_busy_machine(connect, monkeypatch):
    def read_clock_slowly():
        time.sleep(0.005)  # The server empties the socket meanwhile.
        return time.monotonic()

    holder, sender, monitor = connect(), connect(), LockMonitor(connect())
    monkeypatch.setattr(
        "writeskew.postgres.connection.time", SimpleNamespace(monotonic=read_clock_slowly)
    )
    for size in range(200_000, 2_000_000, 150_000):
        holder.run("SELECT pg_advisory_lock(1)")
        sender.send(f"SELECT length('{'x' * size}'), pg_advisory_xact_lock(1)")
        assert monitor.wait_until_quiescent([sender], lambda pid: True, 30) == (
            {},
            {sender: {holder.pid}},
        )
        holder.run("SELECT pg_advisory_unlock(1)")
        assert sender.wait().rows == ((str(size), ""),)


def test_a_cancel_ends_the_statement_in_flight_and_no_later_one(connect):
    holder, waiter = connect(), connect()
    holder.run("SELECT pg_advisory_lock(1)")
    waiter.send("SELECT pg_advisory_lock(1)")
    LockMonitor(connect()).wait_until_quiescent([waiter], lambda pid: True, 30)
    waiter.cancel()
    assert waiter.wait().sqlstate == "57014"
    waiter.cancel()
    assert waiter.run("SELECT 1") == (("1",),)


def test_lost_connection_reports_the_cause_and_can_be_reopened(connect):
    lost = connect()
    lost.send("SELECT pg_sleep(600)")
    connect().run(f"SELECT pg_terminate_backend({lost.pid}, 30000)")
    with pytest.raises(OperationalError, match="was lost: terminating connection"):
        lost.wait()
    with pytest.raises(OperationalError, match="was lost"):
        lost.run("SELECT 1")
    lost.close()
    lost.open()
    assert lost.run("SELECT pg_backend_pid()") == ((str(lost.pid),),)


@pytest.mark.parametrize(("keeps_plans", "prepared"), [(True, "1"), (False, "0")])
def test_parameters_stay_text_whether_or_not_plans_are_kept(connection, keeps_plans, prepared):
    connection.keeps_plans = keeps_plans
    values = ['a"b', "c\\", "d,'e}", "NULL"]
    for _ in range(2):
        rows = connection.execute_prepared("SELECT unnest($1::text[])", format_array(values))
        assert [value for (value,) in rows] == values
    assert connection.run("SELECT count(*) FROM pg_prepared_statements") == ((prepared,),)


def test_a_process_with_over_a_thousand_open_files_can_still_wait(database):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        for _ in range(1024):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        sender, monitor_connection = (
            stack.enter_context(closing(Connection(database))) for _ in range(2)
        )
        sender.send("SELECT 1 FROM pg_sleep(0.02)")
        results, _ = LockMonitor(monitor_connection).wait_until_quiescent(
            [sender], lambda pid: True, 30
        )
        assert results[sender].rows == (("1",),)


def test_notices_are_available_while_their_statement_is_blocked(connect):
    holder, waiter = connect(), connect()
    holder.run("SELECT pg_advisory_lock(1)")
    waiter.send(
        "DO $$ BEGIN RAISE INFO 'é' USING ERRCODE = 'ZZ001'; PERFORM pg_advisory_lock(1); END $$"
    )
    LockMonitor(connect()).wait_until_quiescent([waiter], lambda pid: True, 30)
    assert waiter.receive() is None
    assert waiter.take_notices() == [("ZZ001", "é")]
    assert waiter.take_notices() == []
