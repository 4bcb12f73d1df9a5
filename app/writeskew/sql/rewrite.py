"""Statements, routines and expressions, rewritten to call the functions of schema writeskew."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from writeskew.errors import Mistake
from writeskew.sql.dynamic_sql import CommandTemplate
from writeskew.sql.lexer import split_statements
from writeskew.sql.parse_tree import EMPTY_STATEMENT, parse_statement
from writeskew.sql.plpgsql import RoutineParseError, parse_definition
from writeskew.sql.query_rewrite import (
    can_lock_rows,
    pause_before_scan,
    redirect_advisory_locks,
    redirect_clock,
    redirect_introspection,
    redirect_running_clock,
    redirect_sequence_calls,
    wrap_locking_selects,
)
from writeskew.sql.routine_body import QuerySpan, RoutineBody
from writeskew.sql.routine_variables import format_variables
from writeskew.sql.tokens import (
    Edit,
    Tokens,
    apply_edits,
    find_keyword,
    get_keyword,
    quote_literal,
    scan_tokens,
)

_QUERY_KEYWORDS = frozenset(
    "( select perform table values with insert update delete merge "  # noqa: SIM905
    "call copy declare prepare execute".split()
)
_REWRITABLE_TEXT = re.compile(
    r"\b(?:do|function|procedure|for|now|timeofday|localtime\w*|current_(?:date|time\w*))\b"
    r"|_timestamp|_xact_id|txid_current|_advisory_|nextval|setval|pg_locks|current_query",
    re.IGNORECASE,
)
_DECLARE_CURSOR = "DECLARE c CURSOR FOR "
# The explorer ends a wait by a cancel, which WHEN OTHERS does not catch. An inner block turns it
# into the error that it stands for. IF leaves FOUND unchanged.
_CANCEL_HANDLER = (
    " EXCEPTION WHEN query_canceled THEN"
    " IF writeskew.raise_injected_error() THEN END IF; RAISE; END; "
)


@lru_cache(maxsize=4096)
def instrument_statement(sql: str, *, shifts_clock: bool) -> str:
    """Add pauses to the top-level statement `sql`, and redirect its clock if `shifts_clock`.

    Return `sql` itself if it needs no change, or is DDL that defines no routine.
    """
    if not _REWRITABLE_TEXT.search(sql):
        return sql
    try:
        tokens = scan_tokens(sql)
        keyword = get_keyword(tokens, 0)
        if keyword in ("do", "create"):
            return instrument_routine(sql, 0, shifts_clock=shifts_clock)
        header = tokens[: find_keyword(tokens, ["for"])] if keyword == "declare" else ()
        span = QuerySpan(tokens, allows_wrapping=can_lock_rows(header))
        edits = list(_rewrite_query(span, shifts_clock))
    except Mistake, RoutineParseError:
        return sql
    if not edits or not _is_one_statement(tokens):
        return sql
    # Text that does not parse may be a newer server's syntax.
    creates_table = "intoClause" in (parse_statement(sql) or EMPTY_STATEMENT).fields
    return sql if creates_table else apply_edits(sql, edits)


def instrument_routine(
    definition: str,
    oid: int,
    *,
    shifts_clock: bool = True,
    is_parallel: bool = False,
    pauses_on_return: bool = False,
) -> str:
    """Rewrite the routine `definition`, whose pauses report `oid`, or raise RoutineParseError.

    `is_parallel` says that the routine may run in parallel mode.
    """
    header, body, body_offsets, is_volatile = parse_definition(definition)
    edits: list[Edit] = []
    for start, end in body.protected_spans:
        edits += [Edit(start, start, " BEGIN "), Edit(end, end, _CANCEL_HANDLER)]
    if pauses_on_return and body.pause_points:
        call = f"writeskew.pause_before_return({is_parallel})"
        edits += (Edit(offset, offset, text.format(call)) for offset, text in body.return_pauses)
    if is_volatile:
        edits += [Edit(offset, offset, text) for offset, text in body.pause_delimiters]
        for offset, index, prefix, suffix in body.pause_points:
            statement = body.statements[index]
            variables, record_fields = statement.variables, statement.record_fields
            values = f", {format_variables(variables, record_fields)}" if variables else ""
            call = f"writeskew.pause_in_routine({oid}, {index}, {is_parallel}{values})"
            edits.append(Edit(offset, offset, f"{prefix}{call}{suffix}"))
        for loop in body.polling_loops:
            edits += loop.create_edits(is_parallel=is_parallel)
        raise_pause = f" IF writeskew.pause_before_raise({is_parallel}) THEN END IF; "
        edits += (Edit(offset, offset, raise_pause) for offset in body.raise_offsets)
    for span in body.query_spans:
        edits += _rewrite_query(span, shifts_clock)
    for tokens, is_cursor, is_known in body.dynamic_commands:
        if is_known:
            edits += _rewrite_literals(tokens, shifts_clock, adds_pauses=True)
        elif tokens:
            start, end = tokens[0].start, tokens[-1].end
            edits.append(Edit(start, start, " writeskew.instrument_command((SELECT "))
            edits.append(Edit(end, end, f")::pg_catalog.text, {oid}, {is_cursor}, {is_parallel})"))
    for tokens in find_unknown_commands(body):  # A rule never pauses, but must see the same clock.
        edits += _rewrite_literals(tokens, shifts_clock)
    if body_offsets and edits:
        text = quote_literal(apply_edits(body.text, edits))
        edits = [Edit(*body_offsets, f" {text}")]
    if shifts_clock:
        edits += redirect_clock(header)  # The defaults of parameters.
    return apply_edits(definition, edits) if edits else definition


def instrument_expressions(sql: str) -> str:
    """Redirect the clock, the sequences and the locks in `sql`, a view's query or an expression."""
    tokens = scan_tokens(sql)
    edits = [
        *redirect_clock(tokens),
        *redirect_advisory_locks(tokens),
        *redirect_sequence_calls(tokens),
        *redirect_introspection(tokens),
    ]
    if find_keyword(tokens, ["limit"]) < len(tokens):  # Otherwise, the view may be updatable.
        edits += pause_before_scan(tokens)
    return apply_edits(sql, edits)


def split_command(text: str, *, is_cursor: bool) -> list[str]:
    """Return the top-level statements that are equivalent to an EXECUTE of `text`."""
    try:
        return split_statements(_DECLARE_CURSOR * is_cursor + text)
    except Mistake:  # The server rejects it too.
        return []


def instrument_command(text: str, oid: int, *, is_cursor: bool, shifts_clock: bool) -> str:
    """Rewrite `text`, which the routine with `oid` is about to EXECUTE."""
    statements = split_command(text, is_cursor=is_cursor)
    rewritten = [instrument_statement(sql, shifts_clock=shifts_clock) for sql in statements]
    if len(statements) <= 1 and rewritten == statements:
        return text
    pause = f"\n; SELECT writeskew.pause_in_routine({oid}, -1, false); "
    return pause.join(rewritten).removeprefix(_DECLARE_CURSOR * is_cursor)


def find_unknown_commands(body: RoutineBody) -> list[Tokens]:
    """Return the partly known expressions that EXECUTE runs, directly or through a variable."""
    unknown = [each.tokens for each in body.dynamic_commands if not each.is_known]
    commands = [command for command in unknown if len(command) > 1]
    operands = [command[0] for command in unknown if len(command) == 1]
    commands += ([token] for token in operands if not token.identifier)
    identifiers = [token.identifier for token in scan_tokens(body.text)] if operands else []
    names = [token.identifier for token in operands if token.identifier]
    for name in dict.fromkeys(names):
        values = [value for target, value in body.assignments if target == name]
        if identifiers.count(name) == names.count(name) + len(values):
            commands += filter(None, values)
    return commands


def _is_one_statement(tokens: Tokens) -> bool:
    return find_keyword(tokens, [";"]) >= len(tokens) - 1


def _rewrite_query(span: QuerySpan, shifts_clock: bool) -> Iterator[Edit]:
    keyword = get_keyword(span.tokens, 0)
    is_analyzed = keyword == "explain" and any(each.keyword == "analyze" for each in span.tokens)
    if not (span.is_expression or is_analyzed or keyword in _QUERY_KEYWORDS):
        return
    yield from wrap_locking_selects(span.tokens, skips_outermost=not span.allows_wrapping)
    if span.is_expression:
        yield from pause_before_scan(span.tokens)
    yield from redirect_advisory_locks(span.tokens)
    yield from redirect_sequence_calls(span.tokens)
    yield from redirect_introspection(span.tokens)
    yield from (redirect_clock if shifts_clock else redirect_running_clock)(span.tokens)


def _rewrite_literals(
    command: Tokens, shifts_clock: bool, *, adds_pauses: bool = False
) -> Iterator[Edit]:
    """Yield the edits of the string literals from which `command` is built."""
    template = CommandTemplate(command)
    with suppress(Mistake):  # An unknown fragment closes a quotation.
        tokens = scan_tokens(template.text)
        if get_keyword(tokens, 0) not in _QUERY_KEYWORDS - {"declare"}:
            return
        if adds_pauses:
            yield from template.translate_edits(_rewrite_query(QuerySpan(tokens), shifts_clock))
        elif shifts_clock:
            yield from template.translate_edits(redirect_clock(tokens))
