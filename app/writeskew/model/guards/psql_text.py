"""Rendering of a guard as a psql script, with its variables and refusal branches."""

import re
from collections.abc import Iterable, Mapping, Sequence
from textwrap import indent, wrap

from writeskew.model.guards.program import GuardProgram
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.sql_templates import (
    PLACEHOLDER,
    build_schema_sql,
    build_transaction_start_sql,
)
from writeskew.model.guards.statement import ZERO, CompileContext, GuardStatement

_VARIABLES: dict[str, tuple[int | str, str]] = {
    "limit": (2, "The most credits that a customer may hold in one month."),
    "customer": (1, "The customer's id."),
    "month": ("2027-01-01", "The first day of the credit's month."),
    "operation": (1, "The operation's id."),
    "key": ("request-1", "The idempotency key: the same for every attempt at one request."),
    "lock_space": (1001, "Any integer that no other advisory lock of yours has as its first key."),
    "credit": (1, "The id of the credit to refund."),
}
"""The example value and description of each variable. A query sets any other variable."""

_QUOTED_REFERENCES = {
    "month": ":'month'",
    "key": ":'key'",
    "row_versions": ":'row_versions'::text[]",
}

_REFUND = "DELETE FROM credits WHERE id = :credit"
_REFUND_WITH_QUOTA = f"""\
WITH refunded AS ({_REFUND} RETURNING customer_id, month)
UPDATE quotas SET used = used - 1 FROM refunded
WHERE quotas.customer_id = refunded.customer_id AND quotas.month = refunded.month"""

_COMMENT_WIDTH = 90


def render_schema(programs: Iterable[GuardProgram], context: CompileContext) -> str:
    """Render the schema for an empty database, and the one row that the transaction needs."""
    lines = ["BEGIN;", *(f"{sql};" for sql in build_schema_sql(programs, context)), "COMMIT;", ""]
    lines += ["-- A first row, to try the transaction with."]
    lines += [f"{RACES[context.race].example_row_sql};"]
    return _prepend_variables(lines, limit=context.limit)


def render_transaction(
    program: GuardProgram,
    context: CompileContext,
    lock_timeout_ms: int = 0,
    before_commit: Sequence[str] = (),
    variables: Mapping[str, int | str] | None = None,
) -> str:
    """Render the first read and one attempt. A refusal returns its reason in column `refused`.

    The lines `before_commit` precede the last COMMIT. `variables` overrides the example values.
    """
    race = RACES[context.race]
    attempt = []
    if program.read.setup_statements:
        attempt.append("-- A new customer or month has no quota row yet.")
    attempt += [f"{sql};" for sql in program.read.setup_statements]
    attempt += _render_comment(_describe_error_handling(program, context, lock_timeout_ms))
    begin = [f"{sql};" for sql in build_transaction_start_sql(program, lock_timeout_ms)]
    attempt += [*begin, *_render_statements(program.statements, begin, before_commit)]
    if program.has_session_lock:
        attempt += ["-- Release the session lock, however the attempt ended."]
        attempt += [f"{program.release_sql};"]
    lines = [
        "-- The first read, on which the caller decides. Others may write after it.",
        f"{program.read.sql} \\gset",
        f"SELECT {race.precondition_sql} AS worth_trying \\gset",
        '-- In a terminal, psql says "ignored" of each statement in a branch not taken.',
        *_render_if_else("worth_trying", attempt, [_render_refusal(race.refusal_at_read)]),
    ]
    return _prepend_variables(lines, limit=context.limit, **(variables or {}))


def render_back_office_write(program: GuardProgram) -> str:
    """Render one attempt of `program` without a first read."""
    begin = [f"{program.begin_sql};"]
    return _prepend_variables([*begin, *_render_statements(program.statements, begin, ())])


def render_refund(program: GuardProgram, context: CompileContext) -> str | None:
    """Render the SQL that deletes a credit, or return None if the race has no refunds."""
    if not RACES[context.race].has_refunds:
        return None
    if "update_quota" in program.step_kinds:
        comment, sql = "A refund must lower the quota too, or it frees no room.", _REFUND_WITH_QUOTA
    else:
        comment, sql = "A refund is a plain DELETE, which frees the credit's place.", _REFUND
    if not (context.trigger or context.unique_slots):
        comment += (
            " To move a credit to another customer or month, grant a new one and refund this one: "
            "an UPDATE would skip the guard."
        )
    return _prepend_variables([*_render_comment(comment), f"{sql};"])


def terminate_meta_commands(text: str) -> str:
    """Terminate each meta-command in `text`, because psql reads a terminal paste as one line."""
    return re.sub(r"^(?: *\\.*|.* \\gset)$", r"\g<0> \\\\", text, flags=re.MULTILINE)


def _render_statements(
    statements: Sequence[GuardStatement], begin: Sequence[str], before_commit: Sequence[str]
) -> list[str]:
    """Render `statements` to the end of the attempt, nesting the rest under each condition."""
    if not statements:
        return []
    statement, rest = statements[0], _render_statements(statements[1:], begin, before_commit)
    if statement.ends_transaction:
        rest = ["COMMIT;", *begin, *rest] if rest else [*before_commit, "COMMIT;"]
    if not statement.sql:
        return ["-- The caller thinks here, inside the transaction.", *rest]
    if not statement.aborts_on_refusal:
        return [
            f"{statement.sql} \\gset" if statement.determines_slot else f"{statement.sql};",
            *rest,
        ]
    # After an error the refusal's SELECT fails too, so no error is reported as a refusal.
    refusal = [_render_refusal(statement.refusal), "ROLLBACK;"]
    if statement.comparison:
        condition_sql = f"SELECT :count {statement.comparison} AS has_room \\gset"
        return [
            f"{statement.sql} \\gset",
            condition_sql,
            *_render_if_else("has_room", rest, refusal),
        ]
    if statement.boolean_column:
        branches = (refusal, rest) if statement.passing_results == ZERO else (rest, refusal)
        return [f"{statement.sql} \\gset", *_render_if_else(statement.boolean_column, *branches)]
    condition_sql = "SELECT count(*) > 0 AS found FROM answer \\gset"
    return [
        f"WITH answer AS ({statement.sql})",
        condition_sql,
        *_render_if_else("found", rest, refusal),
    ]


def _render_if_else(variable: str, if_true: list[str], if_false: list[str]) -> list[str]:
    true_branch, false_branch = (indent("\n".join(lines), "  ") for lines in (if_true, if_false))
    return [f"\\if :{variable}", true_branch, "\\else", false_branch, "\\endif"]


def _render_refusal(outcome: str) -> str:
    return f"SELECT '{outcome}' AS refused;"


def _describe_error_handling(
    program: GuardProgram, context: CompileContext, lock_timeout_ms: int
) -> str:
    retried_sqlstates = "40001, 40P01 or 23505" if context.unique_slots else "40001 or 40P01"
    sentences = [f"After an error, roll back. On SQLSTATE {retried_sqlstates}, start again."]
    if context.trigger or context.unique_slots:
        sentences.append("SQLSTATE 23514 is the schema's refusal: the limit is reached.")
    if lock_timeout_ms:
        sentences.append("SQLSTATE 55P03 is the lock timeout, which is not retried.")
    if program.binds_version:
        sentences.append("On precondition_failed, start again from the first read.")
    return " ".join(sentences)


def _render_comment(text: str) -> list[str]:
    return [f"-- {line}" for line in wrap(text, _COMMENT_WIDTH)]


def _prepend_variables(lines: list[str], **values: int | str) -> str:
    """Prefix `lines` with an assignment of each variable used, from `values` or its example."""
    body = "\n".join(lines)
    used = set(PLACEHOLDER.findall(body))
    settings = [
        f"-- {description}\n\\set {name} {_quote_set_argument(values.get(name, example))}\n"
        for name, (example, description) in _VARIABLES.items()
        if name in used
    ]
    body = PLACEHOLDER.sub(lambda match: _QUOTED_REFERENCES.get(match[1], match[0]), body)
    return f"{''.join(settings)}\n{body}\n"


def _quote_set_argument(value: int | str) -> str:
    """Quote `value` as an argument of psql's variable assignment."""
    if isinstance(value, int):
        return str(value)
    return "'" + value.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n") + "'"
