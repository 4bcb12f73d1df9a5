"""Three workers refund the same order, through SQLAlchemy Core and psycopg2."""

from functools import partial

from sqlalchemy import text

from bench.applications.workload import Workload, create_psycopg2_engine

WORKER_COUNT = 3
ROW_LOCK = ["SELECT paid FROM orders WHERE id = 1 FOR UPDATE"]
ADVISORY_LOCK = ["SELECT pg_advisory_xact_lock(1)", "SELECT paid FROM orders WHERE id = 1"]
SCHEMA_SQL = """
CREATE TABLE orders (id int PRIMARY KEY, paid int NOT NULL);
CREATE TABLE refunds (order_id int REFERENCES orders, amount int NOT NULL);
INSERT INTO orders VALUES (1, 100)
"""
REFUNDED_SQL = "SELECT coalesce(sum(amount), 0) FROM refunds WHERE order_id = 1"


def create_refund(lock_statements, connection):
    *_, paid = (connection.scalar(text(statement)) for statement in lock_statements)
    if connection.scalar(text(REFUNDED_SQL)) + 60 <= paid:
        connection.execute(text("INSERT INTO refunds VALUES (1, 60)"))
    connection.commit()


def create_workload(lock_statements, url):
    engine = create_psycopg2_engine(url)
    with engine.begin() as connection:
        connection.execute(text(SCHEMA_SQL))
    workers = [partial(create_refund, lock_statements)] * WORKER_COUNT
    return Workload(workers, f"SELECT ({REFUNDED_SQL}) <= 100", "DELETE FROM refunds", engine)
