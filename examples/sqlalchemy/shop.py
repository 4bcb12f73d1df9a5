"""A shop that must never refund more than was paid."""

from sqlalchemy import Engine, ForeignKey, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    paid: Mapped[int]


class Refund(Base):
    __tablename__ = "refunds"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"))
    amount: Mapped[int]


def issue_refund(engine: Engine, order_id: int, amount: int, use_lock: bool = True) -> bool:
    with Session(engine) as session, session.begin():
        order = session.get_one(Order, order_id, with_for_update=use_lock)
        total = select(func.sum(Refund.amount)).where(Refund.order_id == order_id)
        if (session.scalar(total) or 0) + amount > order.paid:
            return False
        session.add(Refund(order_id=order_id, amount=amount))
        return True
