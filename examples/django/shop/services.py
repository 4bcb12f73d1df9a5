from django.db import transaction
from django.db.models import F, Sum

from shop.models import Customer, Order


@transaction.atomic
def create_refund(order_id: int, amount: int, lock: bool = True) -> None:
    orders = Order.objects.select_for_update() if lock else Order.objects
    order = orders.get(id=order_id)
    refunded = order.refunds.aggregate(total=Sum("amount", default=0))["total"]
    if refunded + amount <= order.paid:
        order.refunds.create(amount=amount)


def count_view(order_id: int) -> None:
    Order.objects.filter(id=order_id).update(views=F("views") + 1)


def count_view_in_python(order_id: int) -> None:
    order = Order.objects.get(id=order_id)
    order.views += 1
    order.save()


def get_customer_id(**identity: str) -> int:
    customer, _ = Customer.objects.get_or_create(**identity)
    return customer.id
