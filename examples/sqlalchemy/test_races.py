"""Run `pytest` in this directory. The `sandbox` fixture comes with writeskew."""

from functools import partial

import pytest
from shop import Base, Order, issue_refund
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

WITHIN_PAYMENT = "SELECT coalesce(sum(amount), 0) <= 100 FROM refunds"


@pytest.fixture
def engine(sandbox):
    engine = create_engine(sandbox.url.replace("postgresql:", "postgresql+psycopg:"))
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add(Order(id=1, paid=100))
    yield engine
    engine.dispose()


def test_refunds_stay_within_the_payment(sandbox, engine):
    customer = partial(issue_refund, engine, order_id=1, amount=60)
    sandbox.explore(customer, customer, customer, invariant=WITHIN_PAYMENT).assert_safe()


def test_without_the_lock_both_customers_are_refunded(sandbox, engine):
    customer = partial(issue_refund, engine, order_id=1, amount=60, use_lock=False)
    result = sandbox.explore(customer, customer, finally_=lambda refunded: not all(refunded))
    print(result)  # `pytest -s` shows the order, step by step.
    assert result.verdict == "unsafe"
