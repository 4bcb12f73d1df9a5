"""A checkout of 40 statements through SQLAlchemy's ORM, with serial primary keys."""

from functools import partial

from sqlalchemy import ForeignKey, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from bench.applications.checkout import CART_PRODUCT_IDS, RESET_SQL, RULE_SQL, SEED_SQL, USER_IDS
from bench.applications.workload import Workload, create_psycopg2_engine


class Model(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class User(Model):
    __tablename__ = "users"
    name: Mapped[str]
    last_seen: Mapped[int]


class Setting(Model):
    __tablename__ = "settings"
    value: Mapped[str]


class Product(Model):
    __tablename__ = "products"
    price: Mapped[int]


class Stock(Model):
    __tablename__ = "stock"
    product_id: Mapped[int] = mapped_column(ForeignKey("products.id"), unique=True)
    quantity: Mapped[int]


class Order(Model):
    __tablename__ = "orders"
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    total: Mapped[int]
    user: Mapped[User] = relationship()


class OrderLine(Model):
    __tablename__ = "order_lines"
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"))
    product_id: Mapped[int] = mapped_column(ForeignKey("products.id"))


class Sale(Model):
    __tablename__ = "sales"
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"), unique=True)


def check_out(user_id, connection):
    with Session(connection) as session, session.begin():
        user = session.get_one(User, user_id)
        user.last_seen += 1
        order = Order(user=user, total=0)
        session.add(order)
        session.flush()
        for product_id in CART_PRODUCT_IDS:
            product = session.get_one(Product, product_id)
            if session.get_one(Setting, product_id).value == "on":
                session.add(OrderLine(order_id=order.id, product_id=product.id))
                order.total += product.price
        stock = session.scalars(select(Stock).filter_by(product_id=1).with_for_update()).one()
        if stock.quantity > 0:
            stock.quantity -= 1
            session.add(Sale(order_id=order.id))


def create_workload(url):
    engine = create_psycopg2_engine(url)
    with engine.begin() as connection:
        Model.metadata.create_all(connection)
        connection.execute(text(SEED_SQL))
    workers = [partial(check_out, user_id) for user_id in USER_IDS]
    return Workload(workers, RULE_SQL, RESET_SQL, engine)
