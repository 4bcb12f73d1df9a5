"""A project's tests that have connections to the real database before a sandbox opens."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import django
import pytest
from django.apps import apps
from django.db import connections

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
django.setup()

Order = apps.get_model("shop", "Order")
ORIGINAL_SETTINGS = copy.deepcopy(connections.settings)
background_thread = ThreadPoolExecutor(1)


def count_orders():
    return [Order.objects.using(alias).count() for alias in connections]


def replace_orders():
    for alias in connections:
        Order.objects.using(alias).all().delete()
        Order.objects.using(alias).create(paid=100)


@pytest.fixture(scope="module", autouse=True)
def real_connections(request):
    has_blocker = request.config.pluginmanager.has_plugin("django")
    with request.getfixturevalue("django_db_blocker").unblock() if has_blocker else nullcontext():
        assert count_orders() == background_thread.submit(count_orders).result() == [50] * 4
        yield


@pytest.fixture(autouse=True)
def seeded_orders(request):
    if "sandbox" in request.fixturenames:
        replace_orders()


def test_every_thread_is_redirected(sandbox):
    background_thread.submit(replace_orders).result()
    assert count_orders() == background_thread.submit(count_orders).result() == [1] * 4


def test_more_sessions_than_the_pool_has_connections(sandbox):
    from shop.services import count_view_in_python

    request = partial(count_view_in_python, Order.objects.get().id)
    result = sandbox.explore(*[request] * 3, finally_=lambda: Order.objects.get().views == 3)
    assert result.verdict == "unsafe", result


def test_connection_to_real_database_is_rejected(sandbox):
    wrapper = type(connections["same"])(ORIGINAL_SETTINGS["same"], "copy")
    for _ in range(2):
        with pytest.raises(Exception, match="'copy'") as raised:
            wrapper.cursor().execute("DELETE FROM shop_order")
        assert raised.typename == "RedirectionError"


def test_service_option_is_overridden(sandbox):
    with connections["service"].cursor() as cursor:
        cursor.execute("SELECT current_database()")
        assert sandbox.url.endswith(cursor.fetchone()[0])


def test_settings_are_restored():
    assert connections.settings == ORIGINAL_SETTINGS
    assert count_orders() == background_thread.submit(count_orders).result() == [50] * 4
