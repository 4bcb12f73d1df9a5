"""The statements of the credit limit race."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from writeskew.model.engine import locks, operations
from writeskew.model.engine.state import LEDGER, MIN_ID_ROWS, WAIT, Blocked, DatabaseState, SqlError
from writeskew.model.guards import locking
from writeskew.model.guards.locking import THIS_MONTH
from writeskew.model.guards.statement import (
    ANY_RESULT,
    NONZERO,
    ZERO,
    CompileContext,
    GuardSession,
    GuardStatement,
    ReadStatement,
    StatementEffect,
    build_scan_effect,
    combine_effects,
)
from writeskew.model.guards.steps import GuardStep
from writeskew.model.guards.tables import CUSTOMERS, QUOTAS, REQUEST_KEYS
from writeskew.trace.sqlstates import CHECK_VIOLATION

_FROM_CREDITS = f"FROM credits WHERE {THIS_MONTH}"
COUNT_SQL = f"SELECT count(*) {_FROM_CREDITS}"
INCREMENT_QUOTA_SQL = f"UPDATE quotas SET used = used + 1 WHERE {THIS_MONTH} AND used < :limit"
# Until a credit is refunded, the lowest free slot is the count plus one, as in the model.
_FREE_SLOT = (
    f"(SELECT min(slot) FROM (SELECT 1 AS slot UNION SELECT slot + 1 {_FROM_CREDITS}\n"
    f"  EXCEPT SELECT slot {_FROM_CREDITS}) free)"
)
_ROW_VERSION = "id || '.' || version"

_LIMIT_REACHED_MESSAGE = "That leaves no room under the limit."


def build_first_read(steps: Sequence[GuardStep], context: CompileContext) -> ReadStatement:
    """Build the read that precedes the think time, with the columns that `steps` need."""
    kinds = {step.step for step in steps}
    columns = ["count(*)"]
    if "update_version" in kinds:
        columns.append("(SELECT version FROM customers WHERE id = :customer) AS version")
    if "check_versions" in kinds:
        columns.append(f"coalesce(array_agg({_ROW_VERSION}), '{{}}') AS row_versions")

    def read_counters(db: DatabaseState, session: GuardSession) -> tuple[int, int]:
        data = db.data[session.customer]
        return data[LEDGER], data[CUSTOMERS]

    uses_quota = "update_quota" in kinds or any(step.row == "quota" for step in steps)
    setup_statements = (build_quota_insert_sql(used_sql=f"({COUNT_SQL})"),) if uses_quota else ()
    return ReadStatement(
        f"SELECT {', '.join(columns)} {_FROM_CREDITS}", read_counters, setup_statements
    )


def build_quota_insert_sql(used_sql: str) -> str:
    """Build the SQL that creates the month's quota row with the count `used_sql`.

    It tests NOT EXISTS first, because ON CONFLICT alone would wait for a concurrent update.
    """
    return (
        "INSERT INTO quotas (customer_id, month, used)\n"
        f"SELECT :customer, :month, {used_sql}\n"
        f"WHERE NOT EXISTS (SELECT FROM quotas WHERE {THIS_MONTH})\n"
        "ON CONFLICT DO NOTHING"
    )


def build_count(step: GuardStep, context: CompileContext) -> GuardStatement:
    message = f"counts again and sees {_get_count_template(context)}."
    return GuardStatement(
        "count",
        f"SELECT {_build_slot_column_sql(context)}count(*) {_FROM_CREDITS}",
        operations.scan_table,
        f"{message} That leaves room, going by what was committed when its snapshot was taken.",
        returns_value=True,
        comparison="<= :limit" if context.has_inserted else "< :limit",
        passing_results=_get_passing_counts(context),
        refusal_message=f"{message} {_LIMIT_REACHED_MESSAGE}",
    )


def _build_slot_column_sql(context: CompileContext) -> str:
    """Build the column with which a count before the insert selects a slot in one snapshot."""
    return f"{_FREE_SLOT} AS slot,\n" if context.unique_slots and not context.has_inserted else ""


def _get_passing_counts(context: CompileContext) -> range:
    """Return the counts within the limit. A count after the insert includes the new credit."""
    return range(context.limit + context.has_inserted)


def _get_count_template(context: CompileContext) -> str:
    return "{value} with its own" if context.has_inserted else "{value}"


def build_lock_and_count(step: GuardStep, context: CompileContext) -> GuardStatement:
    lock = locking.build_advisory_lock(GuardStep("advisory_lock"), context)
    message = (
        f"takes the advisory lock and counts {_get_count_template(context)}, "
        "as of the statement's start: before any wait."
    )
    return replace(
        build_count(step, context),
        sql=f"{lock.sql}, {_build_slot_column_sql(context)}({COUNT_SQL})",
        effect=combine_effects(
            _save_snapshot_counts, lock.effect, build_scan_effect(LEDGER), _pop_snapshot_count
        ),
        message=message,
        refusal_message=f"{message} {_LIMIT_REACHED_MESSAGE}",
    )


def build_lock_credits(step: GuardStep, context: CompileContext) -> GuardStatement:
    def lock_rows(db: DatabaseState, session: GuardSession) -> int | Blocked:
        assert session.snapshot_counts
        return operations.lock_rows(db, session, LEDGER, session.snapshot_counts[1], step.nowait)

    table_lock = locking.build_implicit_table_lock(locks.ROW_SHARE, context)
    count = _get_count_template(context)
    message = f"locks the credits that existed when its statement began, and finds {count}."
    clause = f"FOR UPDATE{locking.format_nowait_clause(step)}"
    return replace(
        build_count(step, context),
        sql=f"SELECT {_build_slot_column_sql(context)}count(*) "
        f"FROM (SELECT id {_FROM_CREDITS} ORDER BY id {clause}) locked",
        effect=combine_effects(
            *table_lock,
            build_scan_effect(LEDGER),
            _save_snapshot_counts,
            lock_rows,
            _pop_snapshot_count,
        ),
        message=f"{message} No lock can cover a row that was not there yet.",
        take_snapshot=_save_snapshot_counts if step.nowait else None,
        refusal_message=f"{message} {_LIMIT_REACHED_MESSAGE}",
    )


def build_check_versions(step: GuardStep, context: CompileContext) -> GuardStatement:
    return GuardStatement(
        "check",
        f"SELECT count(*) FILTER (WHERE {_ROW_VERSION} = ANY (:row_versions)) "
        f"= cardinality(:row_versions) AS unchanged {_FROM_CREDITS}",
        build_scan_effect(
            LEDGER
        ),  # No statement updates a credit, so the scan finds each at its version.
        "checks that the credits it read still have their versions, and they do. "
        "A credit added since is a new row, which this check cannot notice.",
        returns_value=True,
        boolean_column="unchanged",
        passing_results=NONZERO,
        refusal="precondition_failed",
        refusal_message="finds that a credit it read has changed.",
    )


def build_update_quota(step: GuardStep, context: CompileContext) -> GuardStatement:
    below_limit = range(context.limit)
    return GuardStatement(
        "update",
        f"{INCREMENT_QUOTA_SQL} RETURNING used",
        lambda db, session: operations.update_row(db, session, QUOTAS, below_limit),
        "raises the quota row by one. The row stays locked until its transaction ends, "
        "and whoever waits for it tests the limit on the new value.",
        passing_results=NONZERO,
        refusal_message="finds the quota row at the limit, so its UPDATE returns no row.",
    )


def build_update_version(step: GuardStep, context: CompileContext) -> GuardStatement:
    def apply_effect(db: DatabaseState, session: GuardSession) -> int | Blocked:
        return operations.update_row(
            db, session, CUSTOMERS, range(session.version, session.version + 1)
        )

    return GuardStatement(
        "update",
        "UPDATE customers SET version = version + 1 "
        "WHERE id = :customer AND version = :version RETURNING version",
        apply_effect,
        "raises the customer's version, which is still the one that it read.",
        passing_results=NONZERO,
        refusal="precondition_failed",
        refusal_message="finds the customer's version changed, so its UPDATE returns no row.",
    )


def build_claim_key(step: GuardStep, context: CompileContext) -> GuardStatement:
    def apply_effect(db: DatabaseState, session: GuardSession) -> int | Blocked:
        if session.key:
            return operations.insert_on_conflict_do_nothing(db, session, REQUEST_KEYS, session.key)
        db.assign_xid(session)
        return operations.insert_row(db, session, REQUEST_KEYS)

    return GuardStatement(
        "key",
        "INSERT INTO request_keys (key) VALUES (:key) ON CONFLICT DO NOTHING RETURNING true",
        apply_effect,
        "claims its idempotency key, which nobody has used before.",
        passing_results=NONZERO,
        refusal="duplicate_request",
        refusal_message="finds its idempotency key already claimed, so its INSERT adds no row.",
    )


def build_check_key(step: GuardStep, context: CompileContext) -> GuardStatement:
    return GuardStatement(
        "key",
        f"SELECT count(*) FILTER (WHERE request_key = :key) > 0 AS is_duplicate {_FROM_CREDITS}",
        lambda db, session: operations.lookup_key(db, session, LEDGER, session.key),
        "finds no credit with its idempotency key. An uncommitted one would not show.",
        returns_value=True,
        boolean_column="is_duplicate",
        passing_results=ZERO,
        refusal="duplicate_request",
        refusal_message="finds a credit with its idempotency key: the request has been granted.",
    )


def build_insert(step: GuardStep, context: CompileContext) -> GuardStatement:
    is_conditional = step.step == "insert_if_below_limit"
    columns = {"customer_id": ":customer", "month": ":month"}
    parts = locking.build_implicit_table_lock(locks.ROW_EXCLUSIVE, context)
    if is_conditional:
        parts.append(
            lambda db, session: int(operations.scan_table(db, session, LEDGER) < context.limit)
        )
    if context.unique_slots:
        columns["slot"] = ":slot" if context.has_counted else _FREE_SLOT
        parts += [] if context.has_counted else [_count_for_slot]
    if context.uses_idempotency_key:
        columns["request_key"] = ":key"
    parts += _build_insert_effects(context)

    values = ", ".join(columns.values())
    source, message = f"VALUES ({values})", "inserts its credit"
    if is_conditional:
        source = f"SELECT {values} WHERE ({COUNT_SQL}) < :limit RETURNING id"
        message = "counts and inserts in one statement, as the count is below the limit"
    if context.trigger:
        message += ", and the trigger lets it pass"
    return GuardStatement(
        "insert",
        f"INSERT INTO credits ({', '.join(columns)}) {source}",
        combine_effects(*parts),
        f"{message}. Nobody else can see the row until it commits.",
        passing_results=NONZERO if is_conditional else ANY_RESULT,
        refusal_message="counts inside its INSERT and finds the limit reached, so no row is added.",
    )


def _build_insert_effects(context: CompileContext) -> list[StatementEffect]:
    """Build the effects of inserting a credit, in the order of ExecInsert."""

    def check_slot(db: DatabaseState, session: GuardSession) -> int:
        if session.last_count >= context.limit:
            raise SqlError(CHECK_VIOLATION)
        return 1

    def take_slot(db: DatabaseState, session: GuardSession) -> int | Blocked:
        return operations.insert_unique(db, session, LEDGER, session.last_count + 1)

    def record_key(db: DatabaseState, session: GuardSession) -> int:
        return operations.add_index_entry(db, session, LEDGER, session.key) if session.key else 1

    def lock_parent(db: DatabaseState, session: GuardSession) -> int | Blocked:
        return operations.lock_parent(db, session, CUSTOMERS)

    before, after = build_trigger_statements(context)
    conditional_effects: list[tuple[bool, StatementEffect]] = [
        (
            context.id_order_matters,
            lambda db, session: operations.allocate_row_id(db, session, LEDGER),
        ),
        *((True, _build_trigger_effect(statement)) for statement in before),
        (context.unique_slots, check_slot),
        (True, operations.begin_insert if context.unique_slots else operations.insert_row),
        (context.unique_slots, take_slot),
        (context.uses_idempotency_key, record_key),
        (context.customer_is_updated, build_scan_effect(CUSTOMERS)),
        (context.foreign_key_locks, lock_parent),
        *((True, _build_trigger_effect(statement)) for statement in after),
    ]
    return [effect for applies, effect in conditional_effects if applies]


def build_trigger_statements(
    context: CompileContext,
) -> tuple[list[GuardStatement], list[GuardStatement]]:
    """Build the BEFORE statements, and the AFTER statements, which begin at update_quota."""
    before: list[GuardStatement] = []
    after: list[GuardStatement] = []
    for step in context.trigger:
        is_after = bool(after) or step.step == "update_quota"
        step_context = context._replace(unique_slots=False, has_inserted=is_after)
        statement = replace(STATEMENT_BUILDERS[step.step](step, step_context), step=step)
        (after if is_after else before).append(statement)
    return before, after


def _build_trigger_effect(statement: GuardStatement) -> StatementEffect:
    """Wrap a trigger's `statement`, which takes its own snapshot and refuses with an error."""

    def apply_effect(db: DatabaseState, session: GuardSession) -> int | Blocked:
        value = statement.effect(db, session)
        if value is WAIT:
            return WAIT
        if value not in statement.passing_results:
            raise SqlError(CHECK_VIOLATION)
        return 1

    return apply_effect


def _save_snapshot_counts(db: DatabaseState, session: GuardSession) -> int:
    # After a wait for its table lock, a statement takes its snapshot again.
    if session.snapshot_counts is None or session.wait_sequence:
        session.snapshot_counts = (
            operations.peek_counter(db, session, LEDGER),
            operations.peek_counter(db, session, LEDGER + MIN_ID_ROWS),
        )
    return 1


def _pop_snapshot_count(db: DatabaseState, session: GuardSession) -> int:
    assert session.snapshot_counts
    (row_count, _), session.snapshot_counts = session.snapshot_counts, None
    return row_count


def _count_for_slot(db: DatabaseState, session: GuardSession) -> int:
    session.last_count = operations.scan_table(db, session, LEDGER)
    return 1


STATEMENT_BUILDERS: dict[str, Callable[[GuardStep, CompileContext], GuardStatement]] = {
    **locking.STATEMENT_BUILDERS,
    "count": build_count,
    "check_versions": build_check_versions,
    "lock_and_count": build_lock_and_count,
    "lock_credits": build_lock_credits,
    "lock_table": locking.build_lock_table,
    "update_quota": build_update_quota,
    "update_version": build_update_version,
    "claim_key": build_claim_key,
    "check_key": build_check_key,
    "insert": build_insert,
    "insert_if_below_limit": build_insert,
}
