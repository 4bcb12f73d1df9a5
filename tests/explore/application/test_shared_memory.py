"""Callables that share Python variables are raced on those too."""

import threading
from collections import ChainMap
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from types import SimpleNamespace
from unittest.mock import Mock

import psycopg
import pytest

from tests.explore.application import registrations
from tests.explore.application.refunds import execute_sql, explore_copies, request_refund
from writeskew.explore.application.filled_caches import find_filled_caches
from writeskew.explore.application.state_snapshot import StateSnapshot

ONE_SEAT = "SELECT sum(taken) = 1 FROM seats"
TWO_SEATS = "SELECT sum(taken) = 2 FROM seats"


@pytest.fixture
def seats(sandbox):
    """Return a sandbox with two seats, and a `pool` of connections to it."""
    execute_sql(sandbox, "CREATE TABLE seats (id int PRIMARY KEY, taken int DEFAULT 0)")
    execute_sql(sandbox, "INSERT INTO seats VALUES (1), (2)")
    registrations.registered_keys.clear()
    sandbox.pool = [psycopg.connect(sandbox.url, autocommit=True) for _ in range(3)]
    yield sandbox
    for connection in sandbox.pool:
        connection.close()


def fetch_value(sandbox, sql):
    connection = sandbox.pool.pop()
    try:
        return connection.execute(sql, prepare=False).fetchone()[0]
    finally:
        sandbox.pool.append(connection)


def take_seat(sandbox, seat_id):
    sql = f"UPDATE seats SET taken = taken + 1 WHERE id = {seat_id} RETURNING taken"
    return fetch_value(sandbox, sql)


def read_seat(sandbox, seat_id):
    return fetch_value(sandbox, f"SELECT taken FROM seats WHERE id = {seat_id}")


def explore_seats(sandbox, function, **options):
    """Race `function` on two different rows, so that no two statements conflict."""
    return sandbox.explore(partial(function, 1), partial(function, 2), **options)


@pytest.mark.parametrize("rules", [{"finally_": ONE_SEAT}, {}], ids=["rule", "no rule"])
def test_check_then_act_in_a_helper_module(seats, rules):
    def register_seat(seat_id):
        registrations.register_once("ada", lambda: take_seat(seats, seat_id))

    options = {"reset": registrations.registered_keys.clear, **rules}
    result = explore_seats(seats, register_seat, **options)
    assert result.verdict == "unsafe", result
    assert "registered_keys" in str(result)
    assert explore_seats(seats, register_seat, order=result.order, **options).verdict == "unsafe"


def test_order_in_which_one_callable_starts_after_the_other(seats):
    def register_seat(seat_id):
        registrations.register_once("ada", lambda: take_seat(seats, seat_id))

    reset = registrations.registered_keys.clear
    assert explore_seats(seats, register_seat, finally_=TWO_SEATS, reset=reset).verdict == "unsafe"


def test_check_and_act_in_one_operation_is_safe(seats):
    claimed = {}

    def register_seat(seat_id):
        if claimed.setdefault("seat", seat_id) == seat_id:
            take_seat(seats, seat_id)

    explore_seats(seats, register_seat, finally_=ONE_SEAT, reset=claimed.clear).assert_safe()


@dataclass(slots=True)
class Context:
    seat_id: int | None = None


def create_closure_store():
    current = None

    def swap_value(value):
        nonlocal current
        previous, current = current, value
        return previous

    return swap_value


def create_class_store():
    class Store:
        current = None

        @classmethod
        def swap_value(cls, value):
            previous, cls.current = cls.current, value
            return previous

    return Store.swap_value


def swap_attribute(context, value):
    previous, context.seat_id = context.seat_id, value
    return previous


def swap_item(items, value):
    alias = items["nested"]
    alias.append(value)
    return alias.pop(0)


@pytest.mark.parametrize(
    "create_store",
    [
        create_closure_store,
        create_class_store,
        lambda: partial(swap_attribute, Context()),
        lambda: partial(swap_item, {"nested": [None]}),
    ],
    ids=["closure", "class attribute", "slot", "alias"],
)
def test_request_context_in_a_shared_variable_needs_no_reset(seats, create_store):
    swap_value = create_store()

    def handle_request(seat_id):
        read_seat(seats, seat_id)
        swap_value(seat_id)
        read_seat(seats, seat_id)
        take_seat(seats, swap_value(None) or seat_id)

    result = explore_seats(seats, handle_request, finally_="SELECT max(taken) = 1 FROM seats")
    assert result.verdict == "unsafe", result


def test_async_callables(seats):
    in_flight = []

    async def handle_request(seat_id):
        async with await psycopg.AsyncConnection.connect(seats.url) as connection:
            await connection.execute(f"UPDATE seats SET taken = 1 WHERE id = {seat_id}")
            in_flight.append(seat_id)
            await connection.commit()
            return in_flight.pop() == seat_id

    result = explore_seats(seats, handle_request, finally_=all, settle_seconds=0.05)
    assert result.verdict == "unsafe", result


def test_read_in_a_line_that_a_statement_interrupts(seats):
    busy_seats = []

    def occupy_seat():
        busy_seats.append(1)
        take_seat(seats, 1)
        busy_seats.clear()
        return 0

    def count_busy_seats():
        return read_seat(seats, 2) + len(busy_seats)

    result = seats.explore(occupy_seat, count_busy_seats, finally_=lambda counts: counts[1] == 0)
    assert result.verdict == "unsafe", result


def test_invariant_is_checked_after_a_variable_changes(seats):
    in_flight = set()

    def handle_request(seat_id):
        read_seat(seats, seat_id)
        in_flight.add(seat_id)
        read_seat(seats, seat_id)
        in_flight.discard(seat_id)
        take_seat(seats, seat_id)

    def is_exclusive():
        return read_seat(seats, 1) >= 0 and len(in_flight) < 2

    result = explore_seats(seats, handle_request, invariant=is_exclusive)
    assert result.verdict == "unsafe", result


def test_events_that_are_published_after_their_commits_may_be_reordered(seats):
    published = []

    def handle_request():
        version = take_seat(seats, 1)
        published.append(version)

    result = seats.explore(
        handle_request, handle_request, finally_=lambda: published == [1, 2], reset=published.clear
    )
    assert result.verdict == "unsafe", result


def test_filling_of_a_variable_is_raced_and_undone(seats):
    def register_seat(seat_id):
        take_seat(seats, seat_id)
        is_first = not registrations.registered_keys
        read_seat(seats, seat_id)
        registrations.registered_keys.add("ada")
        return is_first

    result = explore_seats(seats, register_seat, finally_=lambda firsts: sum(firsts) <= 1)
    assert result.verdict == "unsafe", result
    assert not registrations.registered_keys


def create_property_cache(function):
    class Service:
        value = cached_property(lambda _: function())

    service = Service()
    return lambda: service.value


def create_rebinding_cache(function):
    value = None

    def get_value():
        nonlocal value
        value = value or function()
        return value

    return get_value


def create_mapping_cache(function):
    values = ChainMap()
    return lambda: values.get("key") or values.setdefault("key", function())


@pytest.mark.parametrize(
    "create_cache", [cache, create_property_cache, create_rebinding_cache, create_mapping_cache]
)
def test_filling_of_a_cache_is_raced(seats, create_cache):
    take_seat_once = create_cache(lambda: take_seat(seats, 1))

    def handle_request():
        read_seat(seats, 2)
        take_seat_once()

    assert seats.explore(handle_request, handle_request, finally_=ONE_SEAT).verdict == "unsafe"


@pytest.mark.parametrize("create_cache", [cache, lru_cache])
def test_cache_that_is_in_use_gets_its_first_entries_back(seats, create_cache):
    take_seat_once = create_cache(lambda seat_id: take_seat(seats, seat_id))
    take_seat_once(2)

    def handle_request():
        read_seat(seats, 2)
        take_seat_once(2)
        take_seat_once(1)

    rule = "SELECT max(taken) = 1 FROM seats"
    result = seats.explore(handle_request, handle_request, finally_=rule)
    assert result.verdict == "unsafe", result
    assert take_seat_once.cache_info().currsize == 1


def test_filling_of_a_query_cache_is_raced_although_it_was_filled_before(seats):
    get_settings = cache(lambda: {"seat_id": 0})
    get_settings()["seat_id"] = 1  # A second call would lose this.
    get_taken = original = lru_cache(lambda: read_seat(seats, 1))
    get_taken()

    def read_seats():
        read_seat(seats, 2)
        return get_taken()

    def write_seat():
        take_seat(seats, get_settings()["seat_id"])

    result = seats.explore(read_seats, write_seat, finally_=lambda values: values[0] == 0)
    assert result.verdict == "unsafe", result
    assert get_taken is original
    assert get_taken.cache_info().currsize == 1


def test_only_a_cache_of_query_results_is_replaced(seats):
    caches = SimpleNamespace(
        query=lru_cache(lambda connection: connection.execute("SELECT 1").fetchone()),
        nested_query=cache(lambda _: read_seat(seats, 1)),
        cursor=lru_cache(lambda connection: connection.execute("SELECT 1")),
        settings=cache(lambda _: {"url": "postgresql://"}),
    )
    for function in vars(caches).values():
        function(seats.pool[0])
    caches.unused_query = cache(lambda: read_seat(seats, 1))
    bindings = find_filled_caches(StateSnapshot([caches], vars(caches)))
    assert {each.name for each in bindings} == {"query", "nested_query"}


@pytest.mark.parametrize(("is_atomic", "verdict"), [(False, "unsafe"), (True, "safe")])
def test_creation_of_a_lock_is_raced(seats, is_atomic, verdict):
    locks = {}

    def get_lock():
        if is_atomic:
            return locks.setdefault("seat", threading.Lock())
        if not (lock := locks.get("seat")):
            lock = locks["seat"] = threading.Lock()
        return lock

    def handle_request(seat_id):
        take_seat(seats, seat_id)
        return get_lock()

    result = explore_seats(seats, handle_request, finally_=lambda each: each[0] is each[1])
    assert result.verdict == verdict, result


def test_value_that_only_the_first_call_writes_is_no_proof(seats):
    state = {"connection": seats.pool[0], "bonus": 1}  # The connection prevents its restoration.

    def handle_request():
        read_seat(seats, 2)
        bonus = state["bonus"]
        fetch_value(seats, f"UPDATE seats SET taken = taken + {bonus} WHERE id = 1 RETURNING id")
        state["bonus"] = 0

    result = seats.explore(
        handle_request, handle_request, finally_="SELECT sum(taken) <= 1 FROM seats"
    )
    assert (result.verdict, result.stop_reason) == ("inconclusive", "nondeterminism")


def test_connection_and_what_is_set_up_with_it_are_not_restored(seats):
    prices, connections = {}, []

    @cache
    def get_connection():
        prices["seat"] = 1
        connections.append(psycopg.connect(seats.url))
        return connections[-1]

    def handle_request(seat_id):
        assert get_connection()
        assert prices["seat"]
        take_seat(seats, seat_id)

    result = explore_seats(seats, handle_request, finally_=TWO_SEATS)
    assert result.verdict == "safe", result
    (connection,) = connections
    connection.close()


def test_counter_that_is_read_is_restored(seats):
    def handle_request(seat_id):
        take_seat(seats, seat_id)
        registrations.count_request()
        assert registrations.request_count <= initial_count + 2

    initial_count = registrations.request_count
    explore_seats(seats, handle_request, finally_=TWO_SEATS).assert_safe()
    assert registrations.request_count == initial_count


def test_logs_counters_and_mocks_that_nothing_reads_add_no_order(seats):
    log, mailer, counts, groups = [], Mock(), {}, {}

    def record_seat(entries, notify, seat_id):
        entries.append(seat_id)
        notify.send(seat_id)

    def handle_request(seat_id):
        registrations.count_request()
        take_seat(seats, seat_id)
        record_seat(log, mailer, seat_id)
        counts[seat_id] = counts.get(seat_id, 0) + 1
        groups.setdefault("seats", []).append(seat_id)

    result = explore_seats(seats, handle_request, finally_=TWO_SEATS)
    assert (result.verdict, result.orders) == ("safe", 4), result
    assert len(log) == mailer.send.call_count > 2


def test_effect_between_a_check_and_its_update(seats):
    def handle_request(seat_id):
        take_seat(seats, seat_id)
        registrations.register_once("ada", lambda: seats.record_effect("email"))

    options = {
        "finally_": lambda: len(seats.effects) == 1,
        "reset": registrations.registered_keys.clear,
    }
    assert explore_seats(seats, handle_request, **options).verdict == "unsafe"


def test_lock_around_a_check_and_its_update_is_safe(seats):
    lock = threading.Lock()

    def handle_request():
        with lock:
            registrations.register_once("ada", lambda: seats.record_effect("email"))
        take_seat(seats, 1)

    seats.explore(
        handle_request,
        handle_request,
        finally_=lambda: len(seats.effects) == 1,
        reset=registrations.registered_keys.clear,
    ).assert_safe()


def test_try_lock_that_skips_the_work(seats):
    lock = threading.Lock()

    def handle_request(seat_id):
        read_seat(seats, seat_id)
        if lock.acquire(blocking=False):
            take_seat(seats, seat_id)
            lock.release()

    assert explore_seats(seats, handle_request, finally_=TWO_SEATS).verdict == "unsafe"


def test_variable_that_only_the_handler_of_a_crash_changes(seats):
    outages = []

    def write_seat():
        try:
            execute_sql(seats, "UPDATE seats SET taken = 1 WHERE id = 1")
        except psycopg.OperationalError:
            outages.append("database")

    def count_outages():
        execute_sql(seats, "SELECT taken FROM seats WHERE id = 2")
        return len(outages)

    result = seats.explore(
        count_outages,
        write_seat,
        crashes=1,
        finally_=lambda counts: counts[0] == 0,
        reset=outages.clear,
    )
    assert result.verdict == "unsafe", result
    assert "outages in" in str(result)


def test_closure_that_only_a_library_holds(seats):
    def create_handler():
        in_flight = []

        def handle_request(seat_id):
            in_flight.append(seat_id)
            take_seat(seats, seat_id)
            return in_flight.pop() == seat_id

        return handle_request

    router = Future()
    router.set_result(create_handler())
    result = explore_seats(seats, lambda seat_id: router.result()(seat_id), finally_=all)
    assert result.verdict == "unsafe", result


def test_alias_of_an_item_of_a_large_container(seats):
    queues = {key: [] for key in range(1_000)}

    def handle_request(seat_id):
        waiting = queues[7]
        read_seat(seats, seat_id)
        if seat_id == 2:
            return not waiting
        waiting.append(seat_id)
        take_seat(seats, seat_id)
        waiting.clear()
        return True

    assert explore_seats(seats, handle_request, finally_=all).verdict == "unsafe"


@pytest.mark.parametrize(("has_lock", "verdict"), [(False, "unsafe"), (True, "safe")])
def test_thread_is_preempted_between_two_lines_that_use_a_variable(shop, has_lock, verdict):
    seen_keys, lock = set(), threading.Lock() if has_lock else nullcontext()

    def handle_request():
        with lock:
            if "key" in seen_keys:
                return
            seen_keys.add("key")
        request_refund(shop)

    explore_copies(shop, handle_request, verdict)


def test_invalidation_through_vars_races_with_a_cached_property(seats):
    class Seat:
        @cached_property
        def taken(self):
            return fetch_value(seats, "SELECT taken FROM seats WHERE id = 1")

    seat = Seat()

    def invalidate_cache():
        vars(seat).pop("taken", None)

    def read_cached_value():
        read_seat(seats, 2)
        return seat.taken

    def write_value():
        take_seat(seats, 1)
        invalidate_cache()

    result = seats.explore(
        read_cached_value, write_value, finally_=lambda: seat.taken == 1, reset=invalidate_cache
    )
    assert result.verdict == "unsafe", result
