"""The locking and think statements, which both races share."""

from collections.abc import Callable

from writeskew.model.engine import locks, operations
from writeskew.model.engine.state import LEDGER, Blocked, DatabaseState, ModelSession, SqlError
from writeskew.model.guards.statement import (
    ANY_RESULT,
    NONZERO,
    CompileContext,
    GuardStatement,
    StatementEffect,
)
from writeskew.model.guards.steps import GuardStep
from writeskew.model.guards.tables import CUSTOMERS, GUARD_ROWS, OPERATIONS, QUOTAS

THIS_MONTH = "customer_id = :customer AND month = :month"

_ROWS = {
    "customer": (CUSTOMERS, "customers WHERE id = :customer"),
    "quota": (QUOTAS, f"quotas WHERE {THIS_MONTH}"),
    "missing": (GUARD_ROWS, f"guard_rows WHERE {THIS_MONTH}"),
    "operation": (OPERATIONS, "operations WHERE id = :operation"),
}
_ROW_MODES = {
    "update": locks.FOR_UPDATE,
    "no_key_update": locks.NO_KEY_UPDATE,
    "share": locks.FOR_SHARE,
}
_TABLE_MODES = {
    "share": locks.SHARE,
    "share_row_exclusive": locks.SHARE_ROW_EXCLUSIVE,
    "exclusive": locks.EXCLUSIVE,
}


def build_advisory_key_sql(context: CompileContext) -> str:
    """Build the two int4 lock keys. A bigint id is reduced modulo 2^31; a collision only waits."""
    return f":lock_space, mod({context.lock_key_placeholder}, {2**31})::integer"


def build_unlock_sql(context: CompileContext) -> str:
    return f"SELECT pg_advisory_unlock({build_advisory_key_sql(context)})"


def build_advisory_lock(step: GuardStep, context: CompileContext) -> GuardStatement:
    mode = locks.SESSION_ADVISORY if step.session else locks.ADVISORY
    function = "advisory_lock" if step.session else "advisory_xact_lock"
    key = build_advisory_key_sql(context)
    sql = (
        f"SELECT pg_try_{function}({key}) AS locked"
        if step.nowait
        else f"SELECT pg_{function}({key})"
    )

    def acquire_advisory_lock(db: DatabaseState, session: ModelSession) -> int | Blocked:
        tag = db.tags["advisory", LEDGER, session.customer]
        try:
            return locks.acquire_lock(db, session, tag, mode, step.nowait)
        except SqlError:
            if not step.nowait:
                raise
            return 0  # The try form returns false where NOWAIT would raise.

    release_condition = "it lets go" if step.session else "its transaction ends"
    return GuardStatement(
        "lock",
        sql,
        acquire_advisory_lock,
        "takes the advisory lock. "
        f"Anyone else who asks for it is held off until {release_condition}.",
        returns_value=step.nowait,
        boolean_column="locked" if step.nowait else "",
        passing_results=NONZERO if step.nowait else ANY_RESULT,
        refusal="lock_unavailable",
        refusal_message="tries the advisory lock, and finds it taken.",
    )


def build_unlock(step: GuardStep, context: CompileContext) -> GuardStatement:
    return GuardStatement(
        "unlock",
        build_unlock_sql(context),
        lambda db, session: db.unlock(session),
        "releases the advisory lock, before its own work is committed.",
        returns_value=True,
    )


def build_lock_row(step: GuardStep, context: CompileContext) -> GuardStatement:
    assert step.row
    assert step.mode
    table, source = _ROWS[step.row]
    mode = _ROW_MODES[step.mode]
    clause = f"FOR {_format_lock_mode(step.mode)}"
    exists = table != GUARD_ROWS

    def lock_selected_row(db: DatabaseState, session: ModelSession) -> int | Blocked:
        if exists:
            return operations.select_row_with_lock(db, session, table, mode, step.nowait)
        return 0

    return GuardStatement(
        "lock",
        f"SELECT 1 FROM {source} {clause}{format_nowait_clause(step)}",
        lock_selected_row,
        f"locks the {step.row} row {clause}, until its transaction ends."
        if exists
        else f"selects a guard row {clause}. There is no such row, so nothing is locked.",
        # The model always has the row. On a server, a missing row means that no lock is held.
        passing_results=NONZERO if exists else ANY_RESULT,
        refusal="row_not_found",
    )


def build_lock_table(step: GuardStep, context: CompileContext) -> GuardStatement:
    assert step.mode
    mode = _TABLE_MODES[step.mode]
    return GuardStatement(
        "lock",
        f"LOCK TABLE credits IN {_format_lock_mode(step.mode)} MODE{format_nowait_clause(step)}",
        _build_table_lock_effect(mode, step.nowait),
        f"locks the credits table in {_format_lock_mode(step.mode)} mode. "
        "Nobody else can insert, for any customer, until its transaction ends.",
    )


def build_think(step: GuardStep, context: CompileContext) -> GuardStatement:
    return GuardStatement(
        "think",
        "",
        lambda db, session: 1,
        "thinks inside its transaction, and keeps its connection and its locks meanwhile.",
    )


def build_implicit_table_lock(mode: int, context: CompileContext) -> list[StatementEffect]:
    """Build the implicit lock in `mode` on the credits table, if any step can conflict with it."""
    return [_build_table_lock_effect(mode, nowait=False)] if context.table_is_locked else []


def _build_table_lock_effect(mode: int, nowait: bool) -> StatementEffect:
    return lambda db, session: locks.acquire_lock(
        db, session, db.tags["table", LEDGER, 0], mode, nowait
    )


def format_nowait_clause(step: GuardStep) -> str:
    return " NOWAIT" if step.nowait else ""


def _format_lock_mode(mode: str) -> str:
    return mode.replace("_", " ").upper()


STATEMENT_BUILDERS: dict[str, Callable[[GuardStep, CompileContext], GuardStatement]] = {
    "advisory_lock": build_advisory_lock,
    "unlock": build_unlock,
    "lock_row": build_lock_row,
    "think": build_think,
}
