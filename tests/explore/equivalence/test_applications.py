"""Serial equivalence through the sandbox: return values, and values that Python generates."""

import json
import secrets
import time
import uuid
from datetime import UTC, datetime

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from writeskew.errors import Mistake

SCHEMA = """
CREATE TABLE accounts (id int PRIMARY KEY, balance int, version int DEFAULT 0, note text);
CREATE TABLE orders (id serial PRIMARY KEY, note text);
INSERT INTO accounts VALUES (1, 100), (2, 0);
"""


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    note: Mapped[str]


@pytest.fixture(scope="session")
def writeskew_dsn(postgres_dsn):
    return postgres_dsn


@pytest.fixture
def engine(sandbox):
    engine = create_engine(sandbox.url)
    with engine.begin() as connection:
        connection.execute(text(SCHEMA))
    yield engine
    engine.dispose()


@pytest.fixture
def run_sql(engine):
    """Return a function that commits one statement, and returns its scalar or its row count."""

    def run_sql(sql, **parameters):
        with engine.begin() as connection:
            result = connection.execute(text(sql), parameters)
            return result.scalar() if result.returns_rows else result.rowcount

    return run_sql


def get_tables(exploration):
    return {name: table.rows for name, table in exploration.result.counterexample.tables.items()}


def test_lost_update_is_found_beside_values_from_python(sandbox, run_sql):
    def add_deposit():
        balance = run_sql("SELECT balance FROM accounts WHERE id = 1")
        note = f"{datetime.now(UTC)} {uuid.uuid4()}"
        run_sql("UPDATE accounts SET balance = :b, note = :n WHERE id = 1", b=balance + 1, n=note)

    tables = get_tables(sandbox.explore(add_deposit, add_deposit))
    assert [row[1] for row in tables["accounts in this order"]] == ["101"]
    assert [row[1] for row in tables["accounts in the serial order"]] == ["102"]
    assert sandbox.explore(add_deposit, add_deposit, ignore=["accounts.balance"]).verdict == "safe"


def test_values_from_python_are_safe_in_rows_and_return_values(sandbox, run_sql):
    def create_order():
        note = {
            "token": secrets.token_urlsafe(24),
            "code": 100_000 + secrets.randbelow(900_000),
            "at": datetime.now(UTC).isoformat(),
            "expires": int(time.time()) + 3600,
        }
        run_sql("INSERT INTO orders (note) VALUES ('first')")
        key = run_sql("INSERT INTO orders (note) VALUES (:n) RETURNING id", n=json.dumps(note))
        run_sql("UPDATE accounts SET balance = balance - 1 WHERE id = 1")
        return {"id": key, "location": f"/orders/{key}", **note}

    exploration = sandbox.explore(create_order, create_order)
    assert exploration.verdict == "safe"
    assert any("orders.note" in each for each in exploration.assumptions)


@pytest.mark.parametrize("expires_on_commit", [True, False])
def test_returned_orm_object_is_safe(sandbox, engine, expires_on_commit):
    def create_order():
        with Session(engine, expire_on_commit=expires_on_commit) as session, session.begin():
            session.add(order := Order(note="new"))
            session.flush()
            session.execute(text("UPDATE accounts SET balance = balance - 1 WHERE id = 1"))
        return order

    assert sandbox.explore(create_order, create_order).verdict == "safe"


def test_read_skew_in_a_return_value_is_unsafe(sandbox, run_sql):
    def swap_balances():
        run_sql("UPDATE accounts SET balance = 100 - balance")

    def get_total():
        return sum(run_sql("SELECT balance FROM accounts WHERE id = :id", id=n) for n in (1, 2))

    tables = get_tables(sandbox.explore(swap_balances, get_total))
    assert [value for _, value in tables["return values in this order"]] in (["0"], ["200"])
    assert [value for _, value in tables["return values in the serial order"]] == ["100"]


def test_reader_that_finds_no_row_is_not_refused(sandbox, run_sql):
    def replace_account():
        run_sql("DELETE FROM accounts WHERE id = 1")
        run_sql("INSERT INTO accounts VALUES (1, 50)")

    def get_balance():
        return run_sql("SELECT balance FROM accounts WHERE id = 1")

    assert sandbox.explore(replace_account, get_balance).verdict == "unsafe"


def test_conflict_status_may_follow_a_write_that_the_winner_needs_too(sandbox, run_sql):
    def update_account():
        run_sql("INSERT INTO accounts VALUES (3, 0) ON CONFLICT DO NOTHING")
        version = run_sql("SELECT version FROM accounts WHERE id = 3")
        sql = "UPDATE accounts SET version = :v + 1 WHERE id = 3 AND version = :v"
        return 200 if run_sql(sql, v=version) else 409

    assert sandbox.explore(update_account, update_account).verdict == "safe"


def test_two_winners_are_unsafe_although_the_rows_are_right(sandbox, run_sql):
    def use_coupon():
        if run_sql("SELECT note FROM accounts WHERE id = 1"):
            return False
        run_sql("UPDATE accounts SET note = 'used' WHERE id = 1")
        return True

    tables = get_tables(sandbox.explore(use_coupon, use_coupon))
    assert [value for _, value in tables["return values in this order"]] == ["True"]
    assert len(tables) == 2


@pytest.mark.parametrize(
    ("success", "miss", "verdict"),
    [(200, 409, "safe"), (True, False, "safe"), ("ok", None, "safe"), (200, 200, "unsafe")],
)
def test_optimistic_lock_must_report_its_miss(sandbox, run_sql, success, miss, verdict):
    def update_account():
        version = run_sql("SELECT version FROM accounts WHERE id = 1")
        sql = "UPDATE accounts SET version = :v + 1 WHERE id = 1 AND version = :v"
        return success if run_sql(sql, v=version) else miss

    assert sandbox.explore(update_account, update_account).verdict == verdict


def test_redelivered_call_may_be_refused_as_a_duplicate(sandbox, run_sql):
    def create_account():
        return 201 if run_sql("INSERT INTO accounts VALUES (3) ON CONFLICT DO NOTHING") else 200

    assert sandbox.explore(create_account, create_account, crashes=1).verdict == "safe"


def test_ignore_is_validated(sandbox, run_sql):
    def add_deposit():
        run_sql("UPDATE accounts SET balance = 1")

    with pytest.raises(TypeError, match="ignore"):
        sandbox.explore(add_deposit, ignore="accounts.balance")
    with pytest.raises(Mistake, match=r"accounts\.balanse"):
        sandbox.explore(add_deposit, ignore=["accounts.balanse"])
    assert sandbox.explore(add_deposit).verdict == "safe"
