"""A project's tests that combine `sandbox` with pytest-django's fixtures in each order."""

from functools import partial

import pytest
from django.db import connection
from shop.models import Order
from shop.services import create_refund


@pytest.fixture
def order():
    Order.objects.all().delete()
    yield Order.objects.create(paid=100)
    Order.objects.all().delete()


@pytest.fixture
def order_with_db(db, order):
    return order


def assert_finds_double_refund(sandbox, order):
    request = partial(create_refund, order.id, 60, lock=False)
    rule = "SELECT coalesce(sum(amount), 0) <= 100 FROM shop_refund"
    assert sandbox.explore(request, request, invariant=rule).verdict == "unsafe"


def test_seed_before_sandbox(order, sandbox):
    assert_finds_double_refund(sandbox, order)


def test_db_before_sandbox(order_with_db, sandbox):
    assert_finds_double_refund(sandbox, order_with_db)


def test_db_after_sandbox(sandbox, order_with_db):
    assert_finds_double_refund(sandbox, order_with_db)


def test_transactional_db(transactional_db, order, admin_user, sandbox):
    assert admin_user.pk == 1
    assert_finds_double_refund(sandbox, order)


@pytest.mark.django_db
@pytest.mark.parametrize("index", range(2))
def test_mark(order, sandbox, index, request):
    assert request.node.name == f"test_mark[{index}]"
    assert_finds_double_refund(sandbox, order)


@pytest.mark.django_db(transaction=True)
def test_transactional_mark(order, sandbox):
    assert_finds_double_refund(sandbox, order)


@pytest.mark.django_db
def test_ordinary_test_keeps_its_test_database(order):
    assert connection.in_atomic_block
    assert connection.connection.info.dbname.startswith("test_test_")


def test_late_request_inside_transaction_is_rejected(db, request):
    with pytest.raises(Exception, match="atomic") as raised:
        request.getfixturevalue("sandbox")
    assert raised.typename == "RedirectionError"
    assert Order.objects.count() == 0


def test_access_is_blocked_again():
    with pytest.raises(RuntimeError, match="Database access not allowed"):
        Order.objects.count()
