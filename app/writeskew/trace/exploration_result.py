"""The result of an exploration, from which every report and the JSON are made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from writeskew.trace.events import Event, EventKind
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import Row, StatementResult
from writeskew.trace.verdict import Verdict

MAX_OBSERVED_RESULTS = 1_000

_ALWAYS_VISIBLE_KINDS = (EventKind.PAUSE, EventKind.EFFECT, EventKind.CRASH, EventKind.STALL)


class StopReason(StrEnum):
    """Why a search ended before it had covered every schedule."""

    VIOLATION_FOUND = "violation_found"
    EXECUTION_LIMIT = "execution_limit"
    TIME_LIMIT = "time_limit"
    PREEMPTION_BOUND = "preemption_bound"
    REPLAY_COMPLETED = "replay_completed"
    STEP_TIMEOUT = "step_timeout"
    STEP_LIMIT = "step_limit"
    NONDETERMINISM = "nondeterminism"
    RANDOM_VALUES = "random_values"
    NO_STATEMENT = "no_statement"
    NO_COMMITTED_WRITE = "no_committed_write"
    CONCURRENT_REQUESTS = "concurrent_requests"
    CONNECTION_LOST = "connection_lost"
    RESTORE_FAILED = "restore_failed"
    UNINSTRUMENTED_FUNCTION = "uninstrumented_function"
    VISIBLE_INSTRUMENTATION = "visible_instrumentation"


class SearchStop(NamedTuple):
    reason: StopReason
    message: str
    """The cause and what to do about it, in whole sentences."""


class RuleKind(StrEnum):
    """The values are the section names of a race file."""

    INVARIANT = "invariant"
    """True after every commit."""
    FINALLY = "finally"
    """True when all sessions have ended."""
    SERIAL = "serial"
    """Its final rows are those of some serial execution."""
    OBSERVE = "observe"
    """Never violated: its distinct final results are listed."""


class RuleViolation(NamedTuple):
    kind: RuleKind
    sql: str
    """The rule's query, or the source of its Python function."""
    result: StatementResult
    title: str = ""
    location: SourceLocation | None = None
    is_function: bool = False
    serial_results: Sequence[tuple[Row, ...]] = ()
    """For a SERIAL rule, the results that it allows."""

    @property
    def is_implicit(self) -> bool:
        """Whether it is the comparison with serial executions that replaces a missing rule."""
        return not self.sql


class Anomaly(StrEnum):
    LOST_UPDATE = "lost update"
    WRITE_SKEW = "write skew"
    READ_SKEW = "read skew"
    DEADLOCK = "deadlock"


class History(NamedTuple):
    """The events of one execution. An event's actor is an index into `session_names`."""

    session_names: Sequence[str]
    events: Sequence[Event]
    """Includes injected statements, which have a message and usually no line."""

    @property
    def steps(self) -> list[Event]:
        """The events that a reader needs, numbered from 1."""
        visible = (
            event
            for event in self.events
            if event.line or not event.message or event.kind in _ALWAYS_VISIBLE_KINDS
        )
        return [replace(event, seq=seq) for seq, event in enumerate(visible, 1)]

    @property
    def segments(self) -> list[list[Event]]:
        """The steps, split at each context switch."""
        return [list(segment) for _, segment in groupby(self.steps, lambda step: step.actor)]


@dataclass(frozen=True)
class Counterexample:
    """With neither a `violation` nor a `failure`, a session waits without end."""

    history: History
    schedule: str
    """The text form of the schedule that replays it."""
    preemption_count: int
    violation: RuleViolation | None = None
    failure: Event | None = None
    """The unhandled error that ended a session."""
    tables: Mapping[str, StatementResult] = field(default_factory=dict)
    """The rows that the violated rule reads, at that moment."""
    anomaly: Anomaly | None = None
    conflicting_rows: Sequence[str] = ()
    """The rows over which the sessions conflict, each like `accounts (id = 1)`."""
    is_serial: bool = False
    """No session took a step between another session's first and last."""
    is_inferred: bool = False
    """It relies on an error that no cancel can stand in for, so no script reproduces it.

    That is an error from inside one row's insert, or one that was raised for a function's handler.
    """
    advice: str = ""
    """A sentence on what the user can change in their input, if the failure is intended."""


class UnexecutedStatement(NamedTuple):
    location: SourceLocation
    sql: str


@dataclass(frozen=True)
class ExplorationResult:
    verdict: Verdict
    server_version: str
    isolation: str
    """The default level of the run, such as `read_committed`."""
    session_count: int
    has_rules: bool
    """The user gave a rule of a kind other than OBSERVE."""
    execution_count: int
    seconds: float
    stop: SearchStop | None = None
    """None if every schedule was covered."""
    preemptions_covered: int | None = None
    """Every schedule with up to this many preemptions was covered."""
    errors: Sequence[str] = ()
    """The SQLSTATEs that ended a session unhandled."""
    handled_errors: Sequence[str] = ()
    assumptions: Sequence[str] = ()
    """Sentences: only those that this workload relies on."""
    observed: Mapping[tuple[Row, ...], History] = field(default_factory=dict)
    unexecuted_statements: Sequence[UnexecutedStatement] = ()
    counterexample: Counterexample | None = None
    stored_summary: str = ""
    """Only from JSON of version 2.0.0, which lacks the fields that a summary is made from."""
