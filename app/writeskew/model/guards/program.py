"""Compilation of a guard at an isolation level into the statements that a run executes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from writeskew.model.engine import operations
from writeskew.model.engine.state import Blocked, DatabaseState
from writeskew.model.guards import locking
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.statement import (
    CompileContext,
    GuardSession,
    GuardStatement,
    ReadStatement,
)
from writeskew.model.guards.steps import (
    INSERT_STEPS,
    Guard,
    GuardStep,
    Isolation,
    RaceName,
    StepTrait,
    apply_defaults,
)


@dataclass(slots=True, eq=False)
class GuardProgram:
    guard: Guard
    isolation: Isolation
    read: ReadStatement
    statements: tuple[GuardStatement, ...]
    step_kinds: frozenset[str]
    """The kinds of its steps."""
    has_session_lock: bool
    release_sql: str
    """Releases the guard's session lock and no other."""
    binds_version: bool
    lock_count: int
    """The number of locks that it may wait for. A deadlock requires at least two."""

    @property
    def commits_early(self) -> bool:
        return any(statement.ends_transaction for statement in self.statements[:-1])

    @property
    def begin_sql(self) -> str:
        return f"BEGIN ISOLATION LEVEL {self.isolation.replace('_', ' ').upper()}"


@lru_cache(maxsize=256)
def build_context(
    guards: tuple[Guard, ...],
    race: RaceName,
    schema_guard: Guard,
    starts_empty: bool = False,
    **settings: Any,
) -> CompileContext:
    """Build the context that `guards` share. `schema_guard` is the scenario's own guard."""
    trigger = tuple(apply_defaults(step, race) for step in schema_guard.trigger)
    kinds = {step.step for step in trigger}
    locks_parent = any(_is_update_lock_on_customer(step) for step in trigger)
    # A trigger's steps after update_quota follow the insert, and its foreign key's lock.
    locks_parent |= {"update_quota", "lock_row"} <= kinds
    for guard in guards:
        has_inserted = False
        for step in guard.steps:
            kinds.add(step.step)
            has_inserted = has_inserted or step.has_trait(StepTrait.INSERTS)
            locks_parent |= _is_update_lock_on_customer(apply_defaults(step, race))
            locks_parent |= has_inserted and step.has_trait(StepTrait.LOCKS_ROW)
    return CompileContext(
        race,
        RACES[race].lock_key_placeholder,
        trigger=trigger,
        unique_slots=schema_guard.unique_slots,
        table_is_locked="lock_table" in kinds,
        foreign_key_locks=locks_parent and RACES[race].has_foreign_key,
        customer_is_updated="update_version" in kinds,
        # An initial credit always has the lowest id.
        id_order_matters="lock_credits" in kinds and starts_empty,
        **settings,
    )


@lru_cache(maxsize=256)
def compile_program(guard: Guard, isolation: Isolation, context: CompileContext) -> GuardProgram:
    steps = _get_effective_steps(guard, context)
    statements: list[GuardStatement] = []
    needs_snapshot = keeps_snapshot = isolation != "read_committed"
    for step, next_step in zip(steps, (*steps[1:], None), strict=True):
        if step.step == "commit":
            needs_snapshot = keeps_snapshot
            continue
        statement = RACES[context.race].statements[step.step](step, context)
        if needs_snapshot and not step.has_trait(StepTrait.NO_SNAPSHOT):
            statement = _add_snapshot(statement, step, isolation == "serializable")
            needs_snapshot = False
        determines_slot = (
            context.unique_slots
            and step.has_trait(StepTrait.RETURNS_COUNT)
            and not context.has_inserted
        )
        statements.append(_set_control_flow(statement, step, next_step, context, determines_slot))
        context = context._replace(
            has_counted=context.has_counted or determines_slot,
            has_inserted=context.has_inserted or step.has_trait(StepTrait.INSERTS),
        )
    kinds = {step.step for step in steps}
    return GuardProgram(
        guard,
        isolation,
        RACES[context.race].build_first_read(steps, context),
        tuple(statements),
        frozenset(kinds),
        any(step.session for step in steps),
        locking.build_unlock_sql(context),
        "update_version" in kinds,
        _count_locks(steps, context),
    )


def _get_effective_steps(guard: Guard, context: CompileContext) -> list[GuardStep]:
    steps = [apply_defaults(step, context.race) for step in guard.steps]
    if context.uses_idempotency_key and not any(
        step.step in ("claim_key", "check_key") for step in steps
    ):
        # After a leading LOCK TABLE, which must stay ahead of the snapshot.
        first_query_index = next(
            i for i, step in enumerate(steps) if not step.has_trait(StepTrait.NO_SNAPSHOT)
        )
        steps.insert(first_query_index, GuardStep("claim_key"))
    # The last COMMIT, and the unlock after it, happen whether they are written or not.
    insert_index = next(i for i, step in enumerate(steps) if step.has_trait(StepTrait.INSERTS))
    commit_indexes = (i for i in range(insert_index, len(steps)) if steps[i].step == "commit")
    return steps[: next(commit_indexes, len(steps))]


def _add_snapshot(statement: GuardStatement, step: GuardStep, serializable: bool) -> GuardStatement:
    original_effect = statement.effect

    def take_snapshot(db: DatabaseState, session: GuardSession) -> None:
        operations.take_snapshot(db, session, serializable)

    def apply_effect(db: DatabaseState, session: GuardSession) -> int | Blocked:
        if session.snapshot is None:
            operations.take_snapshot(db, session, serializable)
        return original_effect(db, session)

    return replace(
        statement, effect=apply_effect, take_snapshot=take_snapshot if step.nowait else None
    )


def _set_control_flow(
    statement: GuardStatement,
    step: GuardStep,
    next_step: GuardStep | None,
    context: CompileContext,
    determines_slot: bool,
) -> GuardStatement:
    ends_transaction = next_step is None or next_step.step == "commit"
    pause_ms = step.ms if step.step == "think" else context.statement_ms
    # After an unlock the waiters run first, as they do after the end of a transaction.
    yields_control = (
        ends_transaction
        or pause_ms != 0
        or determines_slot
        or step.step == "unlock"
        or context.single_step
    )
    return replace(
        statement,
        step=step,
        pause_ms=pause_ms,
        ends_transaction=ends_transaction,
        determines_slot=determines_slot,
        continues_immediately=not yields_control,
        aborts_on_refusal=statement.can_refuse and not step.ignore_result,
    )


def _is_update_lock_on_customer(step: GuardStep) -> bool:
    return (step.row, step.mode) == ("customer", "update")


def _count_locks(steps: Sequence[GuardStep], context: CompileContext) -> int:
    lock_count = 0
    for step in steps:
        # A run that claims its key first holds no lock while it waits, so it is in no cycle.
        lock_count += step.has_trait(StepTrait.LOCKS) and bool(
            lock_count or step.step != "claim_key"
        )
        lock_count += context.table_is_locked and step.step in ("lock_credits", *INSERT_STEPS)
        if step.has_trait(StepTrait.INSERTS):
            lock_count += context.unique_slots + context.foreign_key_locks
            lock_count += _count_locks(context.trigger, context)
    return lock_count
