"""Pollers, listeners, parallel reads, Python locks, caches and random values reach a verdict."""

import asyncio
import collections
import secrets
import threading
import time
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache, partial
from uuid import uuid4

import asyncpg
import psycopg
import pytest

from tests.explore.application.refunds import (
    CONDITIONAL_INSERT,
    FOR_UPDATE,
    INSERT,
    PAID,
    TOTAL,
    WITHIN_PAYMENT,
    execute_sql,
    explore_copies,
    issue_refund,
    request_pooled_refund,
    request_refund,
    with_and_without_lock,
)


@contextmanager
def run_periodically(function, interval_seconds):
    stopped = threading.Event()

    def run_until_stopped():
        while not stopped.wait(interval_seconds):
            function()

    thread = threading.Thread(target=run_until_stopped)
    thread.start()
    try:
        yield
        assert thread.is_alive()
    finally:
        stopped.set()
        thread.join()


def query_value(engine, sql):
    with engine.begin() as connection:
        return connection.exec_driver_sql(sql).scalar()


@pytest.mark.parametrize(
    ("sql", "interval_seconds"),
    [
        ("SELECT count(*) FROM orders", 0.01),
        ("SELECT id FROM orders FOR UPDATE SKIP LOCKED", 0.8),
        (TOTAL, 0.01),
    ],
    ids=["fast", "slow", "same statement as the session"],
)
def test_background_poller_shares_the_pool(shop, engine, sql, interval_seconds):
    with run_periodically(partial(query_value, engine, sql), interval_seconds):
        explore_copies(shop, partial(request_pooled_refund, engine), "unsafe")
        result = explore_copies(shop, partial(request_pooled_refund, engine, FOR_UPDATE), "safe")
    if interval_seconds < 0.5:
        assert any("background" in assumption for assumption in result.assumptions)


def test_poller_whose_first_statement_arrives_during_a_session(shop, engine):
    is_searching = threading.Event()

    def poll_orders():
        if is_searching.is_set():
            query_value(engine, "SELECT id FROM orders FOR UPDATE SKIP LOCKED")

    def handle_request():
        time.sleep(0.05)
        request_pooled_refund(engine, FOR_UPDATE)

    with run_periodically(poll_orders, 0.02):
        result = explore_copies(shop, handle_request, "safe", reset=is_searching.set)
    assert any("background" in assumption for assumption in result.assumptions)


def test_listener_gets_no_notification_of_an_execution(shop):
    def handle_request():
        request_refund(shop, FOR_UPDATE)
        execute_sql(shop, "NOTIFY refunds")

    def react_to_notifications():
        for _ in listener.notifies(timeout=0.05):
            execute_sql(shop, "UPDATE orders SET paid = 0")

    with psycopg.connect(shop.url, autocommit=True) as listener:
        listener.execute("LISTEN refunds")
        with run_periodically(react_to_notifications, 0):
            # A session that is silent for settle_seconds is taken to await the notification.
            result = explore_copies(shop, handle_request, "safe", settle_seconds=2)
    assert any("Notifications" in assumption for assumption in result.assumptions)
    assert execute_sql(shop, PAID) == 100


@with_and_without_lock
def test_parallel_reads_in_threads(shop, engine, lock, verdict):
    def handle_request():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(partial(query_value, engine), [TOTAL, PAID]))
        request_pooled_refund(engine, lock)

    explore_copies(shop, handle_request, verdict)


def test_parallel_reads_run_in_both_orders(shop):
    async def create_pool():
        return await asyncpg.create_pool(shop.url, min_size=2, max_size=2)

    async def read_both():
        return await asyncio.gather(pool.fetchval(PAID), pool.fetchval(TOTAL))

    pool = shop.run(create_pool())
    write_both = partial(execute_sql, shop, f"UPDATE orders SET paid = 40; {INSERT}")
    result = shop.explore(read_both, write_both, observe=lambda values: values[0])
    shop.run(pool.close())
    assert result.verdict == "safe", result
    assert {rows[0][0] for rows in result.observed} == {
        f"[{paid}, {total}]" for paid in (40, 100) for total in (0, 60)
    }


@pytest.mark.parametrize(
    ("lock_type", "spans_both", "verdict"),
    [(threading.Lock, False, "unsafe"), (threading.RLock, True, "safe")],
)
def test_python_lock_held_across_statements(shop, lock_type, spans_both, verdict):
    lock = lock_type()

    def handle_request():
        with lock:
            is_allowed = connection.execute(TOTAL).fetchone()[0] == 0
            if is_allowed and spans_both:
                connection.execute(INSERT)
        if is_allowed and not spans_both:
            with lock:
                connection.execute(INSERT)

    with psycopg.connect(shop.url, autocommit=True) as connection:
        explore_copies(shop, handle_request, verdict)
    assert not lock.locked()


def test_either_session_may_take_an_asyncio_lock_first(shop):
    lock, acquire = asyncio.Lock(), asyncio.Lock.acquire

    async def add_note(note):
        async with lock, await psycopg.AsyncConnection.connect(shop.url) as connection:
            await connection.execute("INSERT INTO refunds (amount, note) VALUES (1, %s)", [note])

    first_note = "SELECT note FROM refunds WHERE id = 1"
    result = shop.explore(partial(add_note, "a"), partial(add_note, "b"), observe=first_note)
    assert (result.verdict, result.observed) == ("safe", [(("a",),), (("b",),)])
    assert asyncio.Lock.acquire is acquire


@pytest.mark.parametrize(("is_committed", "verdict"), [(False, "unsafe"), (True, "safe")])
def test_lock_for_each_key_that_is_removed_after_use(shop, is_committed, verdict):
    locks = weakref.WeakValueDictionary()

    def handle_request():
        with psycopg.connect(shop.url) as connection, locks.setdefault(1, threading.Lock()):
            connection.execute(CONDITIONAL_INSERT)
            if is_committed:
                connection.commit()

    explore_copies(shop, handle_request, verdict)


def test_new_asyncio_lock_in_each_order_that_two_functions_acquire(shop):
    locks = collections.defaultdict(asyncio.Lock)

    async def add_refund():
        async with await psycopg.AsyncConnection.connect(shop.url) as connection:
            await connection.execute(CONDITIONAL_INSERT)

    async def handle_request():
        async with locks[1]:
            await add_refund()

    async def run_job():
        async with locks[1]:
            await add_refund()

    options = {"invariant": WITHIN_PAYMENT, "reset": locks.clear, "settle_seconds": 0.05}
    shop.explore(handle_request, run_job, **options).assert_safe()


def test_deadlock_of_a_python_lock_and_a_row_lock(shop):
    lock = threading.Lock()

    def lock_python_first():
        with lock:
            request_refund(shop, FOR_UPDATE)

    def lock_row_first():
        with psycopg.connect(shop.url) as connection:
            connection.execute(PAID + FOR_UPDATE)
            with lock:
                issue_refund(connection)

    result = shop.explore(
        lock_python_first, lock_row_first, invariant=WITHIN_PAYMENT, max_switches=1
    )
    assert result.verdict == "fails", result


@with_and_without_lock
def test_cache_that_the_first_call_fills(shop, lock, verdict):
    load_settings = cache(partial(execute_sql, shop, "SELECT max(id) FROM orders"))

    def handle_request():
        load_settings()
        request_refund(shop, lock)

    result = explore_copies(shop, handle_request, verdict)
    assert not any("cache" in each for each in result.assumptions)


def test_short_random_value(shop):
    def handle_request():
        with psycopg.connect(shop.url) as connection:
            insert = "INSERT INTO refunds (amount, note) VALUES (0, %s) RETURNING note"
            connection.execute(insert, [f"{secrets.randbelow(10**6):06}"])
            connection.commit()
            issue_refund(connection, FOR_UPDATE)

    result = explore_copies(shop, handle_request, "safe")
    assert any("random" in each for each in result.assumptions)


def test_volatile_values_do_not_disturb_the_search(shop):
    def handle_request():
        for value in (uuid4(), datetime.now(UTC), time.time(), secrets.token_hex(8)):
            insert = "INSERT INTO refunds (amount, note) VALUES (1, %s::text) RETURNING note"
            connection.execute(insert, [value])
        connection.commit()

    with psycopg.connect(shop.url) as connection:
        result = shop.explore(
            handle_request, partial(execute_sql, shop, TOTAL), invariant=WITHIN_PAYMENT
        )
    assert result.verdict == "safe", result


LEDGER = "CREATE TABLE ledger (balance int, created_at timestamptz)"
LATEST_BALANCE = "SELECT balance = paid FROM ledger, orders ORDER BY created_at DESC LIMIT 1"


def deposit(shop, reads_clock_first):
    created_at = datetime.now(UTC)
    with psycopg.connect(shop.url) as connection:
        (balance,) = connection.execute(
            "UPDATE orders SET paid = paid + 1 RETURNING paid"
        ).fetchone()
        created_at = created_at if reads_clock_first else datetime.now(UTC)
        connection.execute("INSERT INTO ledger VALUES (%s, %s)", [balance, created_at])


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [(True, True, "unsafe"), (False, True, "unsafe"), (False, False, "safe")],
)
def test_python_clock_read_before_a_lock(shop, first, second, verdict):
    execute_sql(shop, LEDGER)
    callables = partial(deposit, shop, first), partial(deposit, shop, second)
    assert shop.explore(*callables, finally_=LATEST_BALANCE).verdict == verdict


@pytest.mark.parametrize("newest_session", [1, 2])
def test_either_session_may_read_the_clock_first(shop, newest_session):
    execute_sql(shop, LEDGER)

    def record_number(number):
        execute_sql(shop, "INSERT INTO ledger VALUES (%s, %s)", [number, datetime.now(UTC)])

    rule = f"SELECT balance = {newest_session} FROM ledger ORDER BY created_at DESC LIMIT 1"
    assert (
        shop.explore(partial(record_number, 1), partial(record_number, 2), finally_=rule).verdict
        == "unsafe"
    )


@pytest.mark.parametrize("newest_session", [1, 2])
@pytest.mark.parametrize(
    "sql", ["INSERT INTO events (number, version) VALUES (%s, %s)", "SELECT add_event(%s, %s)"]
)
def test_clock_reading_that_is_stored_as_text_is_ordered(shop, sql, newest_session):
    execute_sql(shop, "CREATE TABLE events (number int, version text, created_at timestamptz)")
    execute_sql(
        shop,
        "CREATE FUNCTION add_event(int, text) RETURNS void LANGUAGE plpgsql AS $$ DECLARE"
        " command text = 'INSERT INTO events VALUES ($1, $2)'; BEGIN EXECUTE command USING $1, $2;"
        " END $$",
    )

    def record_number(number):
        execute_sql(shop, sql, [number, datetime.now(UTC).isoformat()])

    rule = f"SELECT number = {newest_session} FROM events ORDER BY version DESC LIMIT 1"
    assert (
        shop.explore(partial(record_number, 1), partial(record_number, 2), finally_=rule).verdict
        == "unsafe"
    )


@pytest.mark.parametrize(
    ("column_type", "create_value", "is_symmetric"),
    [
        ("uuid", uuid.uuid4, True),
        ("timestamptz", partial(datetime.now, UTC), False),
        ("uuid", uuid.uuid7, False),
    ],
    ids=["random UUID", "timestamp", "ordered UUID"],
)
def test_copies_stay_interchangeable_unless_a_value_has_a_hidden_order(
    shop, column_type, create_value, is_symmetric
):
    execute_sql(shop, f"ALTER TABLE orders ADD version {column_type}")

    def update_order(_=None):
        execute_sql(shop, "UPDATE orders SET version = %s WHERE id = 1", [create_value()])

    copies, others = (
        shop.explore(update_order, second, finally_="SELECT true")
        for second in (update_order, partial(update_order, 2))
    )
    assert copies.verdict == others.verdict == "safe"
    assert (copies.orders < others.orders) == is_symmetric
