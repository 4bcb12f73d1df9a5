"""The statements of the single operation race. The operation is absent until its first update."""

from collections.abc import Callable, Sequence

from writeskew.model.engine import operations
from writeskew.model.engine.state import LEDGER, Blocked, DatabaseState
from writeskew.model.guards import locking
from writeskew.model.guards.statement import (
    ANY_RESULT,
    NONZERO,
    ZERO,
    CompileContext,
    GuardSession,
    GuardStatement,
    ReadStatement,
)
from writeskew.model.guards.steps import GuardStep
from writeskew.model.guards.tables import OPERATIONS

_COMMIT_OPERATION = (
    "UPDATE operations SET state = 'committed', version = version + 1 WHERE id = :operation"
)


def build_first_read(steps: Sequence[GuardStep], context: CompileContext) -> ReadStatement:
    def read_counters(db: DatabaseState, session: GuardSession) -> tuple[int, int]:
        version = db.data[session.customer][OPERATIONS]
        return int(version != context.initial_version), version

    return ReadStatement(
        "SELECT state, version FROM operations WHERE id = :operation", read_counters
    )


def build_check_state(step: GuardStep, context: CompileContext) -> GuardStatement:
    def apply_effect(db: DatabaseState, session: GuardSession) -> int:
        return int(operations.scan_table(db, session, OPERATIONS) != context.initial_version)

    return GuardStatement(
        "check",
        "SELECT state <> 'absent' AS is_committed FROM operations WHERE id = :operation",
        apply_effect,
        "reads the operation again, and it is absent. An uncommitted update would not show.",
        returns_value=True,
        boolean_column="is_committed",
        passing_results=ZERO,
        refusal="precondition_failed",
        refusal_message="reads the operation again, and it is committed.",
    )


def build_update_operation(step: GuardStep, context: CompileContext) -> GuardStatement:
    return GuardStatement(
        "update",
        _COMMIT_OPERATION,
        lambda db, session: operations.update_row(db, session, OPERATIONS, ANY_RESULT),
        "marks the operation committed, without asking whether it still is as it was read.",
    )


def build_update_version(step: GuardStep, context: CompileContext) -> GuardStatement:
    def apply_effect(db: DatabaseState, session: GuardSession) -> int | Blocked:
        return operations.update_row(
            db, session, OPERATIONS, range(session.version, session.version + 1)
        )

    return GuardStatement(
        "update",
        f"{_COMMIT_OPERATION} AND state = 'absent' AND version = :version RETURNING version",
        apply_effect,
        "marks the operation committed: it is absent and at the version that was read. "
        "The returned row is its permission to make the effect.",
        passing_results=NONZERO,
        refusal="precondition_failed",
        refusal_message="finds that the operation has moved on, so its UPDATE returns no row.",
    )


def build_insert(step: GuardStep, context: CompileContext) -> GuardStatement:
    def apply_effect(db: DatabaseState, session: GuardSession) -> int:
        db.assign_xid(session)
        return operations.insert_row(db, session, LEDGER)

    return GuardStatement(
        "insert",
        "INSERT INTO effects (operation_id) VALUES (:operation)",
        apply_effect,
        "inserts the effect. It exists only if this transaction commits.",
    )


STATEMENT_BUILDERS: dict[str, Callable[[GuardStep, CompileContext], GuardStatement]] = {
    **locking.STATEMENT_BUILDERS,
    "check_state": build_check_state,
    "update_operation": build_update_operation,
    "update_version": build_update_version,
    "insert": build_insert,
}
