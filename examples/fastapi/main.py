"""A ticket service with two races. With FIXED=1, it takes the row lock that fixes both."""

import os
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from models import Event, Ticket, engine
from sqlalchemy import func, select
from sqlalchemy.orm import Session

IS_FIXED = bool(os.environ.get("FIXED"))

app = FastAPI()


def open_session() -> Iterator[Session]:
    """Provide a transaction, which FastAPI commits after it has sent the response."""
    with Session(engine) as session, session.begin():
        yield session


Database = Annotated[Session, Depends(open_session)]


@app.get("/healthz")
def check_health() -> None:
    pass


@app.get("/events/{event_id}")
def get_event(event_id: int, session: Database) -> dict[str, int]:
    return {"likes": session.get_one(Event, event_id).likes}


@app.post("/events/{event_id}/tickets", status_code=201)
def create_ticket(event_id: int, session: Database) -> None:
    """Without the lock, two requests each see the last seat: write skew."""
    event = session.get_one(Event, event_id, with_for_update=IS_FIXED)
    sold_count = session.scalar(select(func.count()).where(Ticket.event_id == event_id))
    if sold_count >= event.capacity:
        raise HTTPException(409, "Sold out")
    session.add(Ticket(event_id=event_id))


@app.post("/events/{event_id}/likes", status_code=201)
def add_like(event_id: int, session: Database) -> None:
    """Without the lock, two requests write the same count: a lost update."""
    session.get_one(Event, event_id, with_for_update=IS_FIXED).likes += 1
