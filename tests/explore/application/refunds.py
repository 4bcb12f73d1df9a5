"""The race that most of these tests run: two refunds of 60, for an order of 100."""

from contextlib import closing

import psycopg
import pytest

SCHEMA = """
CREATE TABLE orders (id int PRIMARY KEY, paid int NOT NULL);
CREATE TABLE refunds (id serial, order_id int REFERENCES orders, amount int NOT NULL, note text);
INSERT INTO orders VALUES (1, 100)
"""
PAID = "SELECT paid FROM orders WHERE id = 1"
TOTAL = "SELECT coalesce(sum(amount), 0) FROM refunds"
INSERT = "INSERT INTO refunds (order_id, amount) VALUES (1, 60)"
CONDITIONAL_INSERT = f"INSERT INTO refunds (order_id, amount) SELECT 1, 60 WHERE ({TOTAL}) <= 40"
WITHIN_PAYMENT = f"SELECT ({TOTAL}) <= 100"
FOR_UPDATE = " FOR UPDATE"

with_and_without_lock = pytest.mark.parametrize(
    ("lock", "verdict"), [("", "unsafe"), (FOR_UPDATE, "safe")], ids=["broken", "fixed"]
)


def issue_refund(connection, lock=""):
    """Refund 60 on a DB-API `connection` if it fits, and return whether it did."""
    with closing(connection.cursor()) as cursor:
        cursor.execute(PAID + lock)
        (paid,) = cursor.fetchone()
        cursor.execute(TOTAL)
        is_allowed = cursor.fetchone()[0] + 60 <= paid
        if is_allowed:
            cursor.execute("INSERT INTO refunds (order_id, amount) VALUES (%s, %s)", (1, 60))
    connection.commit()
    return is_allowed


def request_refund(sandbox, lock=""):
    """Call `issue_refund` on a new connection."""
    with psycopg.connect(sandbox.url) as connection:
        return issue_refund(connection, lock)


def request_pooled_refund(engine, lock=""):
    with closing(engine.raw_connection()) as connection:
        return issue_refund(connection, lock)


def execute_sql(sandbox, sql, parameters=None):
    """Run `sql` in autocommit mode on a new connection, and return its first value, if any."""
    with psycopg.connect(sandbox.url, autocommit=True) as connection:
        cursor = connection.execute(sql, parameters)
        return cursor.fetchone()[0] if cursor.description and cursor.rowcount else None


def explore_copies(sandbox, function, verdict, copies=2, **options):
    """Race copies of `function`, by default under WITHIN_PAYMENT, and assert the `verdict`."""
    if not options.keys() & {"invariant", "finally_", "observe"}:
        options["invariant"] = WITHIN_PAYMENT
    result = sandbox.explore(*[function] * copies, **options)
    assert result.verdict == verdict, result
    return result
