"""Install pytest-django and psycopg[pool], and run `pytest` in this directory.

The `sandbox` fixture redirects Django to a temporary database, which is already migrated. In your
own tests, end with `result.assert_safe()`.
"""

from functools import partial

import pytest
from shop.models import Order, Refund
from shop.services import count_view, count_view_in_python, create_refund, get_customer_id


@pytest.mark.parametrize(("lock", "verdict"), [(False, "unsafe"), (True, "safe")])
def test_atomic_needs_select_for_update(sandbox, lock, verdict):
    order = Order.objects.create(paid=100)
    request = partial(create_refund, order.id, 60, lock)

    def is_refund_total_within_payment():
        return sum(refund.amount for refund in Refund.objects.all()) <= order.paid

    result = sandbox.explore(request, request, invariant=is_refund_total_within_payment)
    assert result.verdict == verdict, result


@pytest.mark.parametrize(
    ("view", "verdict"), [(count_view_in_python, "unsafe"), (count_view, "safe")]
)
def test_counter_needs_f_expression(sandbox, view, verdict):
    request = partial(view, Order.objects.create(paid=100).id)
    result = sandbox.explore(request, request, finally_="SELECT views = 2 FROM shop_order")
    assert result.verdict == verdict, result


@pytest.mark.parametrize(("field", "verdict"), [("name", "unsafe"), ("email", "safe")])
def test_get_or_create_needs_unique_field(sandbox, field, verdict):
    request = partial(get_customer_id, **{field: "ada"})
    result = sandbox.explore(request, request, finally_=lambda ids: ids[0] == ids[1])
    assert result.verdict == verdict, result
