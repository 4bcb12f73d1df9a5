"""A project's tests whose router puts users in a second PostgreSQL database."""

from functools import partial

import pytest
from django.contrib.auth.models import User
from django.core.cache import cache
from django.db import ProgrammingError, connections, transaction
from django.db.models import F
from shop.models import Order


def test_each_database_has_only_its_tables(sandbox):
    assert Order.objects.count() == User.objects.using("user data").count() == 0
    with pytest.raises(ProgrammingError):
        User.objects.count()


def test_second_database_is_explored_and_restored(sandbox):
    users = User.objects.using("user data")
    user_id = users.create(username="ada").id

    def append_initial():
        user = users.get(id=user_id)
        user.first_name += "A"
        user.save()

    rule = """SELECT first_name = 'AA' FROM "user data".auth_user"""
    assert sandbox.explore(append_initial, append_initial, finally_=rule).verdict == "unsafe"
    assert users.get().first_name == ""


@pytest.mark.parametrize(("is_atomic", "verdict"), [(False, "unsafe"), (True, "safe")])
def test_async_orm_calls_overlap(sandbox, is_atomic, verdict):
    Order.objects.create(paid=1)

    async def count_view():
        order = await Order.objects.aget()
        order.views = (F("views") if is_atomic else order.views) + 1
        await order.asave()

    rule = "SELECT views = 2 FROM shop_order"
    assert sandbox.explore(count_view, count_view, finally_=rule).verdict == verdict


def test_library_function_as_a_commit_hook_is_raced(sandbox):
    Order.objects.create(paid=1)

    @transaction.atomic
    def count_view():
        order = Order.objects.select_for_update().get()
        order.views += 1
        order.save()
        transaction.on_commit(partial(cache.set, "views", order.views))

    result = sandbox.explore(
        count_view,
        count_view,
        finally_=lambda: cache.get("views") == Order.objects.get().views,
        reset=cache.clear,
    )
    assert result.verdict == "unsafe", result


def test_other_engine_is_rejected(sandbox):
    with pytest.raises(Exception, match="'cache'") as raised:
        connections["cache"].cursor()
    assert raised.typename == "RedirectionError"
