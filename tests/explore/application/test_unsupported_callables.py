"""Code that cannot be searched is never safe, never hangs, and leaves the database unchanged."""

import asyncio
import subprocess
import sys
import threading
from contextlib import closing, suppress
from functools import partial
from itertools import count

import asyncpg
import psycopg
import psycopg2
import pytest
from sqlalchemy import create_engine

import writeskew
from tests.explore.application.refunds import (
    FOR_UPDATE,
    INSERT,
    PAID,
    TOTAL,
    WITHIN_PAYMENT,
    execute_sql,
    explore_copies,
    issue_refund,
    request_pooled_refund,
)

DATABASE_STATE = f"""
SELECT (({TOTAL}), (SELECT is_called FROM refunds_id_seq), (SELECT count(*) FROM pg_class),
        (SELECT count(*) FROM pg_trigger))::text
"""


def assert_inconclusive(shop, stop_reason, *functions, **options):
    initial_state = execute_sql(shop, DATABASE_STATE)
    result = shop.explore(*functions, **({"finally_": "SELECT true"} | options))
    assert (result.verdict, result.stop_reason) == ("inconclusive", stop_reason), result
    assert execute_sql(shop, DATABASE_STATE) == initial_state
    return result


@pytest.mark.parametrize("source", ["counter", "first call", "thread"])
def test_nondeterministic_value(shop, source):
    calls = count()
    get_amount = {
        "counter": lambda: next(calls) % 3,
        "first call": lambda: min(next(calls), 1),
        "thread": threading.get_native_id,
    }[source]

    def handle_request():
        execute_sql(shop, "INSERT INTO refunds (amount) VALUES (%s)", [get_amount()])

    assert_inconclusive(shop, "nondeterminism", handle_request, handle_request)


def test_nondeterministic_commit(shop):
    calls = count()

    def handle_request():
        with psycopg.connect(shop.url) as connection:
            connection.execute(INSERT)
            if next(calls) % 3:
                connection.rollback()

    assert_inconclusive(shop, "nondeterminism", handle_request, handle_request)


def test_closures_over_different_values_are_not_copies(shop):
    def build_request(note):
        insert = "INSERT INTO refunds (amount, note) VALUES (1, %s)"
        return lambda: execute_sql(shop, insert, [note])

    first_note = "SELECT note FROM refunds WHERE id = 1"
    result = shop.explore(build_request("a"), build_request("b"), observe=first_note)
    assert result.observed == [(("a",),), (("b",),)]


def test_wait_for_a_semaphore_names_its_line(shop):
    semaphore = threading.Semaphore()

    def handle_request():
        with semaphore:
            execute_sql(shop, INSERT)

    result = assert_inconclusive(shop, "step_timeout", *[handle_request] * 2, step_seconds=1)
    assert f"{__file__}:{handle_request.__code__.co_firstlineno + 1}" in result.summary
    assert semaphore.acquire(blocking=False)


def test_exhausted_pool_stays_usable(shop):
    engine = create_engine(shop.url, pool_size=1, max_overflow=0)
    handle_request = partial(request_pooled_refund, engine)
    assert_inconclusive(shop, "step_timeout", handle_request, handle_request, step_seconds=1)
    explore_copies(shop, handle_request, "safe", copies=1)
    engine.dispose()


def test_infinite_loop(shop, monkeypatch):
    monkeypatch.setattr("writeskew.explore.application.program.MAX_STEPS", 50)

    def handle_request():
        with psycopg.connect(shop.url) as connection:
            while True:
                with suppress(psycopg.Error):
                    connection.execute(PAID)

    assert_inconclusive(shop, "step_limit", handle_request)


def test_python_exits_although_a_callable_never_returns(postgres_dsn):
    program = """if True:
        import sys, threading, writeskew
        with writeskew.Sandbox(sys.argv[1]) as sandbox:
            print(sandbox.explore(threading.Event().wait, step_seconds=0.1).verdict)"""
    command = [sys.executable, "-c", program, postgres_dsn]
    assert subprocess.check_output(command, text=True, timeout=60) == "inconclusive\n"


def test_parallel_writes(shop):
    async def handle_request():
        connections = [await asyncpg.connect(shop.url) for _ in range(2)]
        try:
            await asyncio.gather(*(connection.execute(INSERT) for connection in connections))
        finally:
            for connection in connections:
                await connection.close()

    assert_inconclusive(shop, "concurrent_requests", handle_request)


def test_callable_that_sends_no_statement(shop):
    assert_inconclusive(shop, "no_statement", lambda: None, partial(execute_sql, shop, INSERT))


def test_no_execution_commits_a_write(shop):
    def handle_request():
        with suppress(psycopg.Error), psycopg.connect(shop.url) as connection:
            connection.execute(INSERT)
            connection.execute("INSERT INTO missing_audit_log VALUES (1)")

    result = assert_inconclusive(shop, "no_committed_write", handle_request, handle_request)
    assert result.handled_errors == ["42P01"]


@pytest.mark.parametrize(
    "sql",
    [
        "TRUNCATE orders CASCADE",
        "DO $$ BEGIN CREATE TABLE extra (); END $$",
    ],
)
def test_schema_change_is_never_committed(shop, sql):
    def handle_request():
        execute_sql(shop, INSERT)
        execute_sql(shop, sql)

    assert_inconclusive(shop, "restore_failed", handle_request, handle_request)


def test_temporary_table_of_a_pooled_connection(shop):
    with psycopg.connect(shop.url, autocommit=True) as connection:
        connection.execute("CREATE TEMPORARY TABLE seen (id int)")
        handle_request = partial(connection.execute, f"INSERT INTO seen VALUES (1); {INSERT}")
        assert_inconclusive(shop, "restore_failed", handle_request)


def test_connection_that_disables_triggers(shop):
    def handle_request():
        with psycopg.connect(shop.url, options="-c session_replication_role=replica") as connection:
            connection.execute(INSERT)

    result = shop.explore(handle_request, handle_request, finally_=f"SELECT ({TOTAL}) = 120")
    assert result.verdict in ("safe", "inconclusive"), result
    assert execute_sql(shop, TOTAL) == 0


def test_cached_sequence_is_reset(shop):
    execute_sql(shop, "CREATE TABLE events (id int GENERATED ALWAYS AS IDENTITY (CACHE 20) UNIQUE)")
    with (
        psycopg.connect(shop.url, autocommit=True) as first,
        psycopg.connect(shop.url, autocommit=True) as second,
    ):
        insert = "INSERT INTO events DEFAULT VALUES"
        first.execute(insert)
        callables = (partial(each.execute, f"{insert}; {insert}") for each in (first, second))
        shop.explore(*callables, finally_="SELECT count(*) = 5 FROM events").assert_safe()


def test_execution_limit(shop):
    copies = [partial(execute_sql, shop, INSERT)] * 3
    assert_inconclusive(shop, "execution_limit", *copies, max_orders=2, reductions=False)


def test_open_transactions_block_nothing(shop):
    def handle_request(connection):
        issue_refund(connection, FOR_UPDATE)
        connection.cursor().execute(PAID + FOR_UPDATE)

    with (
        closing(psycopg2.connect(shop.url)) as first,
        closing(psycopg2.connect(shop.url)) as second,
    ):
        first.cursor().execute(PAID)
        callables = partial(handle_request, first), partial(handle_request, second)
        result = shop.explore(*callables, invariant=WITHIN_PAYMENT)
        assert result.verdict == "safe", result
        assert any("rolled back" in assumption for assumption in result.assumptions)

        first.cursor().execute(INSERT)
        with pytest.raises(writeskew.Mistake, match="Commit"):
            shop.explore(callables[1])


def test_tables_are_analyzed(shop):
    explore_copies(shop, partial(execute_sql, shop, INSERT), "safe", copies=1)
    assert execute_sql(shop, "SELECT reltuples FROM pg_class WHERE relname = 'orders'") == 1
