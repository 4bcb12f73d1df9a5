"""A trace with the set-up and queries that reproduce it on a real server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from writeskew.trace.events import Trace
from writeskew.trace.statement_result import StatementResult

SCRIPT_FORMATS = ("sql", "isolationtester")


class ClosingQuery(NamedTuple):
    description: str
    sql: str
    result: StatementResult


@dataclass(frozen=True)
class Script:
    """Each SQL string is one statement as the server receives it, with no variables."""

    trace: Trace
    """Its events hold every statement that an actor sends, BEGIN and ROLLBACK included."""
    notes: Sequence[str] = ()
    """Paragraphs to follow the trace's headline and explanation."""
    setup: Sequence[str] = ()
    """A COPY FROM STDIN is given as psql reads it: with its semicolon, its rows and `\\\\.`."""
    actor_setup: Mapping[int, Sequence[str]] = field(default_factory=dict)
    final_queries: Sequence[ClosingQuery] = ()
    """Run after the last event."""
    cleanup: Sequence[str] = ()
    has_cycle: bool = False
    """Actors wait for each other at some point. An event with 40P01 implies this."""
    leaves_no_setting: bool = False
    """No setting outlives a transaction, in its own SQL or in what a formatter adds.

    Actors then wait only inside transactions that they open with BEGIN.
    """
