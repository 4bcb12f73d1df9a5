"""A compiled step: SQL for a real server, an effect on the model, and a message for the trace."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from writeskew.model.engine import operations, row_locks
from writeskew.model.engine.state import WAIT, Blocked, DatabaseState, ModelSession
from writeskew.model.guards.steps import GuardStep, RaceName

ANY_RESULT = range(sys.maxsize)
"""Every possible result of a statement."""
ZERO = range(1)
NONZERO = ANY_RESULT[1:]
_UNASSIGNED_STEP = GuardStep("")


@dataclass(slots=True, eq=False)
class GuardSession(ModelSession):
    """A session with the client-side values that a guard carries between statements."""

    version: int = 0
    """The row version that the first read returned."""
    last_count: int = 0
    key: int = 0
    """The idempotency key if it is stable, else 0."""
    resume_index: int = 0
    """The index of the sub-effect at which a blocked statement resumes."""
    snapshot_counts: tuple[int, int] | None = None
    """The ledger's row count and MIN_ID_ROWS count in the statement's snapshot."""


StatementEffect = Callable[[Any, GuardSession], int | Blocked]
"""Applies a statement to a database and a session, and returns its result or WAIT."""


class CompileContext(NamedTuple):
    """The scenario-wide settings that affect how each statement is compiled."""

    race: RaceName
    lock_key_placeholder: str
    """The placeholder for the id in an advisory lock's key."""
    limit: int = 0
    initial_version: int = 0
    trigger: tuple[GuardStep, ...] = ()
    unique_slots: bool = False
    uses_idempotency_key: bool = False
    statement_ms: int = 0
    single_step: bool = False
    """A search or an explicit schedule chooses the next run after every statement."""
    has_inserted: bool = False
    """An earlier statement of this guard has inserted the credit."""
    has_counted: bool = False
    """An earlier statement of this guard has returned a count."""

    # PostgreSQL always does this work. The model does it only if another step can observe it.
    table_is_locked: bool = False
    foreign_key_locks: bool = False
    customer_is_updated: bool = False
    id_order_matters: bool = False


@dataclass(frozen=True, slots=True)
class ReadStatement:
    """A run's read of committed data, outside any transaction."""

    sql: str
    effect: Callable[[Any, GuardSession], tuple[int, int]]
    """Returns the credit count (or 1 for a committed operation, else 0) and the row version."""
    setup_statements: tuple[str, ...] = ()
    """Sent after the read to create the rows that the model assumes, unless they exist."""


@dataclass(frozen=True, slots=True, eq=False)
class GuardStatement:
    kind: str
    sql: str
    """Has :name parameters.

    The result is the last column if `returns_value`, else the row count.
    """
    effect: StatementEffect
    message: str
    """The trace message. {value} is replaced by the result."""
    returns_value: bool = False
    passing_results: range = ANY_RESULT
    """The results with which the attempt continues."""
    refusal: str = "limit_reached"
    refusal_message: str = ""
    comparison: str = ""
    """If the SQL returns a column named count, `passing_results` as SQL, such as "< :limit"."""
    boolean_column: str = ""
    """If the SQL returns a boolean, the name of that column."""
    take_snapshot: Callable[[DatabaseState, GuardSession], object] | None = None
    """Takes only the snapshot of a statement that then tries a lock without waiting.

    The holder may commit between the snapshot and the lock attempt. In a blocking statement the
    wait exposes the same stale snapshot, so only non-blocking statements need this extra
    transition.
    """

    # Set by the statement's position in its program.
    step: GuardStep = _UNASSIGNED_STEP
    pause_ms: int | None = 0
    """The delay before the next step. None means the run's think time."""
    ends_transaction: bool = False
    determines_slot: bool = False
    """Its count decides which slot the insert takes."""
    continues_immediately: bool = False
    """If it passes, the next statement follows with no delay and no context switch."""
    aborts_on_refusal: bool = False
    """A result outside `passing_results` ends the attempt."""

    @property
    def can_refuse(self) -> bool:
        return self.passing_results != ANY_RESULT


def combine_effects(*parts: StatementEffect) -> StatementEffect:
    """Combine `parts` into one statement. A part that returns 0 ends it with that result.

    Statements that were woken together run concurrently, so another may run between two parts.
    """

    def apply_effect(db: DatabaseState, session: GuardSession) -> int | Blocked:
        start_index, session.resume_index = session.resume_index, 0
        value: int | Blocked = 1
        for index in range(start_index, len(parts)):
            if (
                index > start_index
                and session.wait_sequence
                and row_locks.yield_to_woken_waiters(db, session)
            ):
                value = WAIT
            else:
                value = parts[index](db, session)
            if value is WAIT:
                session.resume_index = index
            if value is WAIT or value == 0:
                break
        return value

    return apply_effect if len(parts) > 1 else parts[0]


def build_scan_effect(table: int) -> StatementEffect:
    """Build a sub-effect that scans `table` and ignores the result."""

    def apply_effect(db: DatabaseState, session: GuardSession) -> int:
        operations.scan_table(db, session, table)
        return 1

    return apply_effect
