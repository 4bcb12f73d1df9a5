"""A checkout of 40 statements through Django's ORM. Configure Django before importing this."""

from functools import partial

from django.db import connection, models, transaction

from bench.applications.checkout import CART_PRODUCT_IDS, RESET_SQL, RULE_SQL, SEED_SQL, USER_IDS
from bench.applications.workload import Workload


def make_meta(table_name):
    return type("Meta", (), {"app_label": "shop", "db_table": table_name})


class User(models.Model):
    Meta = make_meta("users")
    name = models.TextField()
    last_seen = models.IntegerField()


class Setting(models.Model):
    Meta = make_meta("settings")
    value = models.TextField()


class Product(models.Model):
    Meta = make_meta("products")
    price = models.IntegerField()


class Stock(models.Model):
    Meta = make_meta("stock")
    product = models.OneToOneField(Product, models.CASCADE)
    quantity = models.IntegerField()


class Order(models.Model):
    Meta = make_meta("orders")
    user = models.ForeignKey(User, models.CASCADE)
    total = models.IntegerField(default=0)


class OrderLine(models.Model):
    Meta = make_meta("order_lines")
    order = models.ForeignKey(Order, models.CASCADE)
    product = models.ForeignKey(Product, models.CASCADE)


class Sale(models.Model):
    Meta = make_meta("sales")
    order = models.OneToOneField(Order, models.CASCADE)


@transaction.atomic
def check_out(user_id):
    user = User.objects.get(id=user_id)
    user.last_seen += 1
    user.save(update_fields=["last_seen"])
    order = Order.objects.create(user=user)
    for product_id in CART_PRODUCT_IDS:
        product = Product.objects.get(id=product_id)
        if Setting.objects.get(id=product_id).value == "on":
            OrderLine.objects.create(order=order, product=product)
            order.total += product.price
            order.save(update_fields=["total"])
    stock = Stock.objects.select_for_update().get(product_id=1)
    if stock.quantity > 0:
        stock.quantity -= 1
        stock.save(update_fields=["quantity"])
        Sale.objects.create(order=order)


def create_workload():
    with connection.schema_editor() as editor:
        for model in (User, Setting, Product, Stock, Order, OrderLine, Sale):
            editor.create_model(model)
    with connection.cursor() as cursor:
        cursor.execute(SEED_SQL)
    return Workload([partial(check_out, user_id) for user_id in USER_IDS], RULE_SQL, RESET_SQL)
