"""State outside the rows, such as threads, settings and Python objects, gives no false proof."""

import _thread
import queue
import random
import sysconfig
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import httpx
import psycopg
import pytest

from tests.explore.application.refunds import (
    INSERT,
    TOTAL,
    WITHIN_PAYMENT,
    execute_sql,
    explore_copies,
    request_refund,
)
from writeskew.explore.application.driver_queries import is_driver_query


@pytest.fixture
def seats(shop):
    execute_sql(shop, "CREATE TABLE seats (id int PRIMARY KEY, taken int DEFAULT 0)")
    execute_sql(shop, "INSERT INTO seats SELECT generate_series(0, 19)")
    return shop


def take_seat(sandbox, seat_id):
    execute_sql(sandbox, f"UPDATE seats SET taken = taken + 1 WHERE id = {seat_id}")


def test_worker_woken_from_a_long_timed_wait_is_part_of_the_race(seats):
    has_job, is_stopped = threading.Event(), threading.Event()

    def run_jobs():
        while has_job.wait(60) and not is_stopped.is_set():
            has_job.clear()
            time.sleep(0.05)
            execute_sql(seats, INSERT)

    def submit_job(seat_id):
        take_seat(seats, seat_id)
        has_job.set()

    worker = threading.Thread(target=run_jobs)
    worker.start()
    try:
        callables = partial(submit_job, 1), partial(submit_job, 2)
        assert seats.explore(*callables, invariant=WITHIN_PAYMENT).verdict == "unsafe"
    finally:
        is_stopped.set()
        has_job.set()
        worker.join()
    assert execute_sql(seats, TOTAL) == 0


def test_foreign_thread_that_a_callable_wakes_is_not_taken_for_its_work(seats):
    messages, replies = queue.SimpleQueue(), queue.SimpleQueue()

    def receive_messages():  # As the receiver of pytest-xdist, it is unknown to `threading`.
        while messages.get():
            replies.put(httpx.Headers())

    def handle_request():
        messages.put(True)
        replies.get()
        take_seat(seats, 1)

    _thread.start_new_thread(receive_messages, ())
    try:
        result = seats.explore(handle_request, finally_="SELECT true")
    finally:
        messages.put(False)
    assert result.verdict == "safe", result
    assert not any("kept running" in each for each in result.assumptions)


def test_write_that_only_the_first_call_sends_through_a_function_is_no_proof(seats):
    execute_sql(seats, f"CREATE FUNCTION grant_refund() RETURNS void LANGUAGE sql AS '{INSERT}'")
    pending = iter(["SELECT grant_refund()"])

    def grant_once():
        for sql in pending:
            execute_sql(seats, sql)
        take_seat(seats, 1)

    result = seats.explore(grant_once, partial(take_seat, seats, 1), invariant=WITHIN_PAYMENT)
    assert (result.verdict, result.stop_reason) == ("inconclusive", "nondeterminism")


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 1", True),
        ("select pg_catalog.version()", True),
        ("SELECT current_schema()", True),
        ("SELECT set_config('TimeZone', $1, false)", True),
        ("WITH t AS (SELECT oid FROM pg_catalog.pg_type) SELECT * FROM t", True),
        ("SELECT false", False),
        ("SELECT current_balance()", False),
        ("SELECT version(), grant_refund()", False),
        ("SELECT * FROM jobs WHERE kind = 'pg_type'", False),
        ("SELECT * FROM jobs JOIN pg_type ON true", False),
        ("WITH t AS (DELETE FROM jobs) SELECT * FROM pg_type", False),
        ("UPDATE jobs SET tenant = pg_catalog.current_setting('app.tenant')", False),
    ],
)
def test_driver_query_is_recognized_by_its_parse_tree(sql, expected):
    assert is_driver_query(sql) is expected


def test_random_choice_of_independent_rows_is_no_proof(seats):
    generator = random.Random(1)
    result = seats.explore(
        lambda: take_seat(seats, generator.randrange(10)),
        lambda: take_seat(seats, generator.randrange(10, 20)),
        finally_="SELECT max(taken) = 1 FROM seats",
    )
    assert (result.verdict, result.stop_reason) == ("inconclusive", "nondeterminism")


def test_independent_callables_run_twice(seats):
    callables = partial(take_seat, seats, 1), partial(take_seat, seats, 2)
    result = seats.explore(*callables, finally_="SELECT max(taken) = 1 FROM seats")
    assert (result.verdict, result.orders) == ("safe", 2)


def create_file_store(directory):
    path = directory / "value"
    return path.write_text, path.read_text


def create_library_store(_directory):
    holder = Future()  # No variable leads to its content.
    holder.set_result(httpx.Headers())
    return (lambda value: holder.result().update({"key": value})), lambda: holder.result()["key"]


@pytest.mark.parametrize("create_store", [create_file_store, create_library_store])
def test_opaque_state_is_raced_between_independent_steps(seats, tmp_path, create_store):
    write_value, read_value = create_store(tmp_path)

    def handle_request(seat_id):
        execute_sql(seats, f"SELECT taken FROM seats WHERE id = {seat_id}")
        write_value(str(seat_id))
        execute_sql(seats, f"SELECT taken FROM seats WHERE id = {seat_id}")
        take_seat(seats, read_value())

    callables = partial(handle_request, 1), partial(handle_request, 2)
    rule = "SELECT max(taken) = 1 FROM seats"
    result = seats.explore(*callables, finally_=rule)
    assert result.verdict == "unsafe", result
    assert seats.explore(*callables, finally_=rule, order=result.order).verdict == "unsafe"


def test_opaque_state_that_each_call_saves_and_restores(seats, tmp_path):
    path = tmp_path / "current_seat"

    def handle_request(seat_id):
        execute_sql(seats, f"SELECT taken FROM seats WHERE id = {seat_id}")
        previous = path.read_text()
        path.write_text(str(seat_id))
        execute_sql(seats, f"SELECT taken FROM seats WHERE id = {seat_id}")
        take_seat(seats, path.read_text())
        path.write_text(previous)

    result = seats.explore(
        partial(handle_request, 1),
        partial(handle_request, 2),
        finally_="SELECT sum(taken * id) = 3 FROM seats",
        reset=partial(path.write_text, "0"),
    )
    assert result.verdict == "unsafe", result


@pytest.mark.parametrize(("is_shared", "verdict"), [(True, "unsafe"), (False, "safe")])
def test_few_uses_of_opaque_state_run_in_every_order(seats, tmp_path, is_shared, verdict):
    def handle_request(path, seat_id):
        path.write_text(str(seat_id))
        take_seat(seats, path.read_text())

    paths = tmp_path / "first", tmp_path / ("first" if is_shared else "second")
    callables = partial(handle_request, paths[0], 1), partial(handle_request, paths[1], 2)
    rule = "SELECT max(taken) = 1 FROM seats"
    result = seats.explore(*callables, finally_=rule)
    assert result.verdict == verdict, result
    assert not any("affect each other" in each for each in result.assumptions)
    if is_shared:
        assert seats.explore(*callables, finally_=rule, order=result.order).verdict == verdict


def test_private_state_of_a_library_that_sends_the_statements(seats):
    source = """if True:
        def handle_request(execute, seat_id):
            global _seat_id
            execute(f"SELECT taken FROM seats WHERE id = {seat_id}")
            _seat_id = seat_id
            execute(f"SELECT taken FROM seats WHERE id = {seat_id}")
            execute(f"UPDATE seats SET taken = taken + 1 WHERE id = {_seat_id}")"""
    library = {}
    exec(compile(source, f"{sysconfig.get_path('purelib')}/seat_library.py", "exec"), library)
    with (
        psycopg.connect(seats.url, autocommit=True) as first,
        psycopg.connect(seats.url, autocommit=True) as second,
    ):
        result = seats.explore(
            partial(library["handle_request"], first.execute, 1),
            partial(library["handle_request"], second.execute, 2),
            finally_="SELECT max(taken) = 1 FROM seats",
        )
    assert result.verdict == "unsafe", result


@pytest.mark.parametrize(("table", "verdict"), [("orders", "safe"), ("seats", "inconclusive")])
def test_opaque_cache_matters_if_the_race_writes_its_table(seats, table, verdict):
    queries = iter([f"SELECT count(*) FROM {table}"])

    def handle_request():
        for sql in queries:
            execute_sql(seats, sql)
        take_seat(seats, 1)

    other = partial(take_seat, seats, 2)
    for _ in range(2):  # The second exploration finds the cache filled.
        assert seats.explore(handle_request, other, finally_="SELECT true").verdict == verdict


def test_correct_use_of_opaque_state_is_safe(seats, tmp_path):
    def handle_request(seat_id):
        execute_sql(seats, f"SELECT taken FROM seats WHERE id = {seat_id}")
        with suppress(FileExistsError):
            (tmp_path / "claim").touch(exist_ok=False)
            take_seat(seats, seat_id)

    seats.explore(
        partial(handle_request, 1),
        partial(handle_request, 2),
        finally_="SELECT sum(taken) = 1 FROM seats",
        reset=partial((tmp_path / "claim").unlink, missing_ok=True),
    ).assert_safe()


@pytest.mark.parametrize(("is_atomic", "verdict"), [(False, "unsafe"), (True, "safe")])
def test_lock_file_that_refuses_a_call_before_its_first_statement(
    shop, tmp_path, is_atomic, verdict
):
    path = tmp_path / "lock"

    def handle_request():
        with suppress(FileExistsError):
            if is_atomic or not path.exists():
                path.touch(exist_ok=not is_atomic)
                request_refund(shop)
                path.unlink(missing_ok=True)

    explore_copies(shop, handle_request, verdict, reset=partial(path.unlink, missing_ok=True))


def test_library_code_that_runs_when_a_callback_returns(seats):
    source = """if True:
        _values = {}
        def get_or_set(load):
            if "key" not in _values:
                _values["key"] = load()
        def clear():
            _values.clear()"""
    library = {}
    exec(compile(source, f"{sysconfig.get_path('purelib')}/cache_library.py", "exec"), library)
    get_or_set, clear = library["get_or_set"], library["clear"]
    query = "SELECT taken FROM seats WHERE id = 1"

    def write_seat():
        take_seat(seats, 1)
        clear()

    result = seats.explore(
        lambda: get_or_set(lambda: execute_sql(seats, query)),
        write_seat,
        finally_=lambda: (
            get_or_set.__globals__["_values"].get("key", 1) == execute_sql(seats, query)
        ),
        reset=clear,
    )
    assert result.verdict == "unsafe", result


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize(
    ("name", "sql"),
    [
        ("app.tenant", "SET app.tenant = '77'"),
        ("app.tenant", "SELECT set_tenant()"),
        ("extra_float_digits", "SELECT set_config('extra_float_digits', '-7', false)"),
        ("work_mem", "SET work_mem = '777kB'"),
    ],
)
def test_setting_of_a_new_pooled_connection_does_not_leak(seats, name, sql, autocommit):
    body = "SELECT set_config('app.tenant', '77', false)"
    execute_sql(seats, f"CREATE FUNCTION set_tenant() RETURNS text LANGUAGE sql AS $${body}$$")
    pool, values = {}, []

    def change_setting(key):
        if key not in pool:
            pool[key] = psycopg.connect(seats.url, autocommit=autocommit)
            pool[key].execute("SET application_name = 'pool'")
        connection = pool[key]
        query = "SELECT current_setting(%s, true), current_setting('application_name')"
        values.append(connection.execute(query, [name]).fetchone())
        connection.execute(sql)
        connection.execute("UPDATE seats SET taken = taken + 1 WHERE id = 1")
        connection.commit()

    try:
        callables = partial(change_setting, 1), partial(change_setting, 2)
        seats.explore(*callables, finally_="SELECT sum(taken) = 2 FROM seats").assert_safe()
    finally:
        for connection in pool.values():
            connection.close()
    assert {(value or "", label) for value, label in values[-4:]} == {(values[0][0] or "", "pool")}
