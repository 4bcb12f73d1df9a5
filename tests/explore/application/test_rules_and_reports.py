import inspect
import pickle
from functools import partial
from unittest.mock import Mock

import psycopg
import pytest
from sqlalchemy import select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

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
    request_refund,
    with_and_without_lock,
)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    paid: Mapped[int]


class LazyTotal:
    """Like a Django QuerySet, it sends its query in `repr`."""

    def __init__(self, shop):
        self.shop = shop

    def __repr__(self):
        return f"<total {execute_sql(self.shop, TOTAL)}>"


def withdraw(shop):
    if execute_sql(shop, PAID) >= 60:
        execute_sql(shop, "UPDATE orders SET paid = paid - 60")


@with_and_without_lock
def test_every_kind_of_rule(shop, lock, verdict):
    for rule in (
        {"invariant": lambda: execute_sql(shop, TOTAL) <= 100},
        {"finally_": WITHIN_PAYMENT},
        {"finally_": lambda refunded: sum(refunded) == 1},
        {"serial": TOTAL},
        {"serial": lambda: execute_sql(shop, TOTAL)},
    ):
        result = shop.explore(*[partial(request_refund, shop, lock)] * 2, **rule)
        assert result.verdict == verdict, result


def test_rule_distinguishes_copies_by_their_return_values(shop):
    copy = partial(request_refund, shop, FOR_UPDATE)
    result = shop.explore(copy, copy, observe=lambda refunded: refunded)
    assert result.observed == [(("[False, True]",),), (("[True, False]",),)]


def test_value_that_queries_in_repr(shop):
    copy = partial(request_refund, shop)
    result = shop.explore(copy, copy, observe=lambda: LazyTotal(shop))
    assert result.observed == [(("<total 120>",),), (("<total 60>",),)]
    with pytest.raises(writeskew.Mistake, match="<total 0>"):
        shop.explore(copy, copy, invariant=lambda: LazyTotal(shop))
    rule = partial(lambda total: execute_sql(total.shop, TOTAL) <= 100, LazyTotal(shop))
    assert shop.explore(copy, copy, invariant=rule).verdict == "unsafe"


def test_exception_that_queries_in_str(shop):
    def handle_request():
        request_refund(shop)
        raise ValueError(LazyTotal(shop))

    assert "<total 60>" in explore_copies(shop, handle_request, "fails", copies=1).summary


def test_violated_rule_shows_the_return_values(shop):
    copy = partial(request_refund, shop)
    result = shop.explore(copy, copy, finally_=lambda refunded: sum(refunded) == 1)
    assert "[True, True]" in str(result)


def test_blocked_rule_function_is_evaluated_later(shop):
    def lock_table():
        with psycopg.connect(shop.url) as connection:
            connection.execute("LOCK refunds")
            issue_refund(connection)

    update_order = partial(execute_sql, shop, "UPDATE orders SET paid = paid")
    result = shop.explore(lock_table, update_order, invariant=lambda: execute_sql(shop, TOTAL) < 99)
    assert result.verdict == "safe", result


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda shop: execute_sql(shop, "SELECT NULL"), "True or False"),
        (lambda shop: execute_sql(shop, "SELECT false"), "starting rows"),
        (lambda shop: execute_sql(shop, f"{INSERT} RETURNING true"), "only read"),
    ],
)
def test_invalid_rule_is_a_mistake(shop, rule, cause):
    with pytest.raises(writeskew.Mistake, match=cause):
        shop.explore(partial(request_refund, shop), invariant=partial(rule, shop))
    assert execute_sql(shop, "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal") == 0


@pytest.mark.parametrize("reset", [None, lambda: None], ids=["no reset", "ineffective reset"])
def test_rule_that_reads_an_identity_map_is_a_mistake(shop, engine, reset):
    with Session(engine) as session:
        order = session.get(Order, 1)
        for rule in (lambda: order.paid >= 0, lambda: session.scalar(select(Order)).paid >= 0):
            with pytest.raises(writeskew.Mistake):
                shop.explore(*[partial(withdraw, shop)] * 2, invariant=rule, reset=reset)


def test_rule_that_opens_its_own_orm_session(shop, engine):
    def is_balance_valid():
        with Session(engine) as session:
            order = session.get(Order, 1)
            return order.paid >= 0 and session.scalar(select(Order.paid)) >= 0

    explore_copies(shop, partial(withdraw, shop), "unsafe", invariant=is_balance_valid)


@with_and_without_lock
def test_rule_that_reads_a_mock_needs_reset(shop, lock, verdict):
    notify = Mock()

    def handle_request():
        if request_refund(shop, lock):
            notify()

    for rule in (
        lambda: notify.call_count == 1,
        lambda: execute_sql(shop, TOTAL) > 0 and notify.called,
    ):
        with pytest.raises(writeskew.Mistake, match="reset="):
            shop.explore(handle_request, handle_request, finally_=rule)
    options = {"finally_": lambda: notify.call_count == 1, "reset": notify.reset_mock}
    explore_copies(shop, handle_request, verdict, **options)


def test_unknown_option_is_refused(shop):
    with pytest.raises(TypeError, match="no option 'invariants'"):
        shop.explore(partial(request_refund, shop), invariants=WITHIN_PAYMENT)


def test_report_has_values_lines_and_a_schedule_to_replay(shop):
    broken, fixed = partial(request_refund, shop), partial(request_refund, shop, FOR_UPDATE)
    result = explore_copies(shop, broken, "unsafe")
    with pytest.raises(AssertionError) as failure:
        result.assert_safe()
    for expected in ("$1 = '1', $2 = '60'", "cursor.execute(TOTAL)", f'order="{result.order}"'):
        assert expected in str(failure.value)

    with pytest.raises(AssertionError):
        explore_copies(shop, broken, "unsafe", order=result.order).assert_no_fault()
    replay = explore_copies(shop, fixed, "inconclusive", order=result.order)
    replay.assert_no_fault()
    assert (replay.stop_reason, replay.orders) == ("replay_completed", 1)


@pytest.mark.parametrize(
    ("order", "verdict"), [("1 1 2 2 2 2 1 1", "unsafe"), ("1 1 1 1 2 2 2", "inconclusive")]
)
def test_order_pinned_by_the_previous_release(shop, order, verdict):
    explore_copies(shop, partial(request_refund, shop), verdict, order=order)


def test_preemption_bound(shop):
    result = explore_copies(shop, partial(request_refund, shop), "bounded", max_switches=0)
    result.assert_no_fault()
    with pytest.raises(AssertionError):
        result.assert_safe()
    explore_copies(shop, partial(request_refund, shop), "unsafe", max_switches=1)


def test_search_without_reductions(shop):
    fixed = partial(request_refund, shop, FOR_UPDATE)
    reduced = explore_copies(shop, fixed, "safe")
    assert explore_copies(shop, fixed, "safe", reductions=False).orders > reduced.orders
    assert (reduced.isolation, reduced.stop_reason) == ("read_committed", None)


def test_event_names_the_line_of_the_library_that_sent_it(shop):
    namespace = {"psycopg": psycopg}
    library_file = inspect.getfile(pytest).replace("pytest/__init__", "library")
    source = """def charge(url, sql):
        with psycopg.connect(url) as connection:
            connection.execute(sql)"""
    exec(compile(source, library_file, "exec"), namespace)

    result = explore_copies(shop, lambda: namespace["charge"](shop.url, INSERT), "unsafe")
    event = next(each for each in result.result.counterexample.history.steps if each.sql == INSERT)
    assert (event.file, event.sent_from) == (__file__, (library_file, 3))


@pytest.mark.parametrize("sends_statement", [False, True])
def test_exception_fails_with_its_traceback(shop, sends_statement):
    def handle_request():
        raise LookupError(sends_statement and request_refund(shop), lambda: "not picklable")

    result = explore_copies(shop, handle_request, "fails", finally_=lambda values: values[0].id > 0)
    assert result.errors == ["LookupError"]
    assert "raise LookupError(sends_statement" in str(result)
    assert pickle.loads(pickle.dumps(result.result)) == result.result


@pytest.mark.parametrize(("table", "is_named"), [("orders", False), ("refunds", True)])
def test_report_names_the_tables_of_rules_that_no_order_changes(shop, table, is_named):
    result = shop.explore(
        lambda: execute_sql(shop, "UPDATE orders SET paid = 0"),
        invariant=f"SELECT count(*) < 2 FROM {table}",
    )
    assert (f"no table that a rule reads ({table})" in " ".join(result.assumptions)) == is_named
