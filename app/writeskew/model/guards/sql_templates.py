"""A guard as lists of SQL templates with :name placeholders, exactly as the replay sends them."""

import re
from collections.abc import Iterable

from writeskew.model.guards import tables
from writeskew.model.guards.program import GuardProgram
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.statement import CompileContext
from writeskew.model.guards.triggers import build_triggers_sql

PLACEHOLDER = re.compile(r"(?<!:):([a-z_]+)")


def build_transaction_start_sql(program: GuardProgram, lock_timeout_ms: int) -> list[str]:
    """List the BEGIN of `program`, and the setting for a nonzero `lock_timeout_ms`."""
    settings = [f"SET LOCAL lock_timeout = '{lock_timeout_ms}ms'"] if lock_timeout_ms else []
    return [program.begin_sql, *settings]


def build_program_sql(program: GuardProgram, lock_timeout_ms: int = 0) -> list[str]:
    """List the first read of `program`, followed by one successful attempt."""
    start = build_transaction_start_sql(program, lock_timeout_ms)
    lines = [program.read.sql, *program.read.setup_statements, *start]
    for statement in program.statements:
        lines.append(statement.sql or "-- think")
        if statement.ends_transaction:
            lines += ["COMMIT", *start]
    del lines[-len(start) :]
    return [*lines, program.release_sql] if program.has_session_lock else lines


def build_schema_sql(programs: Iterable[GuardProgram], context: CompileContext) -> list[str]:
    """List the DDL of the tables that `programs` use, with indexes, constraints and triggers."""
    indexes = RACES[context.race].build_indexes_sql(context)
    return [
        *build_tables_sql(programs, context).values(),
        *indexes,
        *build_constraints_sql(context),
    ]


def build_tables_sql(programs: Iterable[GuardProgram], context: CompileContext) -> dict[str, str]:
    """Map each table that `programs` or the constraints use to its CREATE TABLE statement."""
    statements = [sql for program in programs for sql in build_program_sql(program)]
    used = set(
        re.findall(r"\w+", " ".join([*statements, *build_constraints_sql(context), "customers"]))
    )
    return {
        name: f"CREATE TABLE {name} (\n  " + ",\n  ".join(columns) + "\n)"
        for name, columns in RACES[context.race].table_columns.items()
        if name in used
    }


def build_constraints_sql(context: CompileContext) -> list[str]:
    """List the DDL of the constraints and triggers, which apply to every writer."""
    slots = [tables.SLOT_REQUIRED, tables.SLOT_CHECK] if context.unique_slots else []
    return [*slots, *build_triggers_sql(context)]
