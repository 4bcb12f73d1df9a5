"""A callable that listens races with those that notify."""

from contextlib import closing
from functools import partial

import psycopg
import pytest

from tests.explore.application.refunds import INSERT, TOTAL, execute_sql

LISTEN = "LISTEN refunds"
NOTIFY = "NOTIFY refunds"
TRIGGER = """
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN PERFORM pg_notify('refunds', ''); RETURN NEW; END $$;
CREATE TRIGGER announce AFTER INSERT ON refunds FOR EACH ROW EXECUTE FUNCTION announce()
"""


def has_notification(connection, timeout=0.001):
    return bool(list(connection.notifies(timeout=timeout, stop_after=1)))


def has_lost_wake_up(connection, listens_first, listen=LISTEN):
    """Return whether a refund was committed, and neither the check nor a notification showed it."""
    if listens_first:
        connection.execute(listen)
    was_refunded = connection.execute(TOTAL).fetchone()[0]
    connection.execute(listen)
    is_refunded = connection.execute(TOTAL).fetchone()[0]
    is_notified = bool(list(connection.notifies(timeout=0)))
    return bool(is_refunded and not (was_refunded or is_notified))


@pytest.mark.parametrize(("listens_first", "verdict"), [(False, "unsafe"), (True, "safe")])
@pytest.mark.parametrize("has_trigger", [False, True], ids=["statement", "trigger"])
def test_lost_wake_up_on_a_connection_that_stays_open(shop, has_trigger, listens_first, verdict):
    if has_trigger:
        execute_sql(shop, TRIGGER)
    notify = partial(execute_sql, shop, INSERT if has_trigger else f"{INSERT}; {NOTIFY}")
    with psycopg.connect(shop.url, autocommit=True) as connection:
        wait = partial(has_lost_wake_up, connection, listens_first)
        result = shop.explore(wait, notify, finally_=lambda values: not values[0])
        assert result.verdict == verdict, result
        assert not connection.execute("SELECT pg_listening_channels()").fetchall()


@pytest.mark.parametrize("autocommit", [False, True])
def test_notification_may_arrive_between_two_transactions_of_its_sender(shop, autocommit):
    def observe_refund():
        with psycopg.connect(shop.url, autocommit=True) as connection:
            connection.execute(LISTEN)
            total = connection.execute(TOTAL).fetchone()[0]
            return total, has_notification(connection)

    def notify_separately():
        execute_sql(shop, INSERT)
        with psycopg.connect(shop.url, autocommit=autocommit) as connection:
            connection.execute("SELECT pg_notify('refunds', '')")

    result = shop.explore(observe_refund, notify_separately, observe=lambda values: values[0])
    assert result.verdict == "safe", result
    assert {rows[0][0] for rows in result.observed} == {
        repr((total, is_notified)) for total in (0, 60) for is_notified in (False, True)
    }


def test_lost_wake_up_of_a_function_that_listens(shop):
    body = "BEGIN EXECUTE format('LISTEN %I', 'refunds'); END"
    execute_sql(shop, f"CREATE FUNCTION subscribe() RETURNS void LANGUAGE plpgsql AS $${body}$$")

    def wait_for_refund():
        with psycopg.connect(shop.url, autocommit=True) as connection:
            return has_lost_wake_up(connection, listens_first=False, listen="SELECT subscribe()")

    notify = partial(execute_sql, shop, f"{INSERT}; {NOTIFY}")
    result = shop.explore(wait_for_refund, notify, finally_=lambda values: not values[0])
    assert result.verdict == "unsafe", result


def test_channel_of_the_set_up_is_raced_and_kept(shop):
    with psycopg.connect(shop.url, autocommit=True) as connection:
        connection.execute(LISTEN)
        wait = partial(has_lost_wake_up, connection, listens_first=False)
        notify = partial(execute_sql, shop, f"{INSERT}; {NOTIFY}")
        shop.explore(wait, notify, finally_=lambda values: not values[0]).assert_safe()
        assert connection.execute("SELECT pg_listening_channels()").fetchall() == [("refunds",)]


def test_long_wait_for_a_notification_is_inconclusive(shop):
    def wait_for_refund():
        with closing(psycopg.connect(shop.url, autocommit=True)) as connection:
            connection.execute(LISTEN)
            has_notification(connection, timeout=4)

    notify = partial(execute_sql, shop, f"{INSERT}; {NOTIFY}")
    result = shop.explore(wait_for_refund, notify, finally_="SELECT true", step_seconds=2)
    assert result.stop_reason == "step_timeout"
    assert "a notification after its LISTEN" in result.summary
