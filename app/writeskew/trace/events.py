"""A trace: the events of one execution, each with its actor, time, result and blockers."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import StatementResult
from writeskew.trace.verdict import Verdict


class EventKind(StrEnum):
    """The type of an event. The API documents each with its `meaning`."""

    meaning: str

    def __new__(cls, name: str, meaning: str = "") -> Self:
        kind = str.__new__(cls, name)
        kind._value_, kind.meaning = name, meaning
        return kind

    READ = "read", "The run reads committed data, outside any transaction."
    BEGIN = "begin", "A write transaction begins."
    SNAPSHOT = "snapshot", "A statement takes its snapshot, an instant before it tries its lock."
    LOCK = "lock", "A lock is taken, or tried."
    UNLOCK = "unlock", "An advisory lock is released early."
    COUNT = "count", "The credits are counted inside the transaction."
    CHECK = "check", "What was read is checked again."
    KEY = "key", "The idempotency key is claimed or looked up."
    UPDATE = "update", "A row is updated, or the UPDATE matches none."
    INSERT = "insert", "The credit or effect is inserted, or the INSERT adds none."
    STATEMENT = "statement", "A statement of your own SQL is answered without an error."
    THINK = "think", "The run pauses inside its transaction."
    WAIT = "wait", "A statement blocks on a lock. The run's next event ends the wait."
    RESUME = "resume", "The wait ends."
    EARLY_COMMIT = "early_commit", "A transaction commits before the insert."
    COMMIT = "commit", "The transaction commits, and with it the credit or effect."
    ROLLBACK = "rollback", "The transaction rolls back, as when the guard has refused."
    ERROR = "error", "PostgreSQL aborts the transaction."
    RECONCILE = "reconcile", "A stale run reads again."
    RETRY = "retry", "The run will make another attempt."
    PAUSE = "pause", "A statement is preempted halfway: inside a function, or between two rows."
    EFFECT = "effect", "An effect outside the database happens, and no rollback undoes it."
    CRASH = "crash", "The session loses its connections."
    STALL = "stall", "Time passes while the session is between two steps."


EVENT_KINDS = {kind.value: kind.meaning for kind in EventKind}

NON_STATEMENT_KINDS = (EventKind.EFFECT, EventKind.STALL)
"""These leave their actor's state as it is: a paused or blocked statement does not end by them."""


@dataclass(frozen=True)
class Actor:
    """One connection: a run of the model, or a session of the explorer."""

    name: str
    description: str = ""
    outcome: str = ""


class Effect(NamedTuple):
    """The arguments of `record_effect`. The field names are also JSON keys."""

    name: str
    key: str | None


@dataclass(frozen=True)
class Event:
    seq: int
    """Its position in the whole trace, from 1."""
    actor: int
    """A key of the trace's `actors`."""
    kind: EventKind
    at_ms: int | None = None
    """None if the trace has no timestamps."""
    message: str = ""
    sql: str = ""
    file: str = ""
    line: int | None = None
    """Where the user wrote the statement."""
    result: StatementResult | None = None
    waits_for: tuple[int, ...] = ()
    """The actors that block a WAIT."""
    timed_out: bool = False
    """A timer, such as lock_timeout, ended the wait."""
    label: str = ""
    """A short label for a drawing. If it is empty, one is derived from `sql`."""
    sent_from: SourceLocation | None = None
    """The innermost line of a library or application that sent `sql`, if that is not `line`."""
    function: SourceLocation | None = None
    """The database function (as `file`) and the line of its body at which the statement stands."""
    row: str = ""
    """The row at which the statement is paused or blocked, such as `accounts (id = 1)`."""
    effect: Effect | None = None
    """What an EFFECT event records. It comes before the event of the statement that records it."""
    is_conflicting: bool = True
    """False if the event takes no part in a conflict between sessions, so a report may fold it."""


class Cause(NamedTuple):
    """The range of seqs, from `start` to `end`, that led to a trace's first violation."""

    label: str
    start: int
    end: int


class LimitedCounter(NamedTuple):
    """A counter that must not exceed `limit`."""

    name: str
    description: str
    limit: int
    values: Sequence[tuple[int, int]]
    """For each change, its event's seq and the new count. The count at the start has seq 0."""


@dataclass(frozen=True)
class Trace:
    """A long trace creates `actors` and `events` lazily, so access only those that are shown."""

    actors: Mapping[int, Actor]
    """In display order."""
    events: Sequence[Event]
    verdict: Verdict
    headline: str
    explanation: str = ""
    caption: str = ""
    """One line on what was run."""
    notes: Sequence[str] = ()
    """Sentences on the conditions of the verdict, such as the isolation level."""
    folded_seqs: Set[int] = frozenset()
    """The seq of each event that a report summarizes instead of showing it."""
    violation_seqs: Sequence[int] = ()
    """The seq of each event that violates a rule, in order."""
    is_violation_at_end: bool = False
    """The violated rule was evaluated after all actors had ended, so no one event is to blame."""
    rule_sql: str = ""
    """The query of the violated rule, if it has one."""
    cause: Cause | None = None
    counter: LimitedCounter | None = None
    actor_noun: str = "sessions"
    """What the actors are called, in the plural."""
    background_actors: Sequence[int] = ()
    """Actors that `actor_noun` does not cover, such as the back office. They are always shown."""
    event_actors: Sequence[int] = ()
    """Optionally each event's actor, to find an actor's events without creating all of them."""
