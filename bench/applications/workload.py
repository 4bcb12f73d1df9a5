"""The description of application code that both the sandbox and frontrun can explore."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import Engine, create_engine


class Workload(NamedTuple):
    workers: Sequence[Callable[..., None]]
    """Each takes a connection of `engine`, or no argument if `engine` is None."""
    rule_sql: str
    reset_sql: str
    """Restores the initial rows. Only frontrun needs it."""
    engine: Engine | None = None
    """None for Django."""


def create_psycopg2_engine(url: str) -> Engine:
    return create_engine(url.replace("postgresql:", "postgresql+psycopg2:"))
