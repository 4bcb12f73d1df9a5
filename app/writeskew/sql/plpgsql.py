"""The statements of a PL/pgSQL or SQL function, a procedure or a DO block."""

import re
from collections.abc import Container
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from writeskew.errors import Mistake
from writeskew.sql.parse_tree import Fields, get_names, iter_fields
from writeskew.sql.plpgsql_parser import PlpgsqlParser
from writeskew.sql.routine_body import (
    RETURN_VALUE,
    PausePoint,
    QuerySpan,
    RoutineBody,
    RoutineParseError,
    RoutineStatement,
    require_statement,
)
from writeskew.sql.routine_variables import find_filter_variables
from writeskew.sql.tokens import (
    Tokens,
    find_keyword,
    get_keyword,
    get_source,
    iterate_top_level,
    scan_tokens,
    split_tokens,
)

__all__ = [
    "OUTPUT_MODES",
    "Routine",
    "RoutineDefinition",
    "RoutineParseError",
    "RoutineStatement",
    "parse_definition",
    "parse_routine",
]

OUTPUT_MODES = ("FUNC_PARAM_OUT", "FUNC_PARAM_TABLE")
_PREVENTS_INLINING = ("select", "from", "where", "table", "insert", "update", "merge", "call")


class Routine(NamedTuple):
    statements: tuple[RoutineStatement, ...]
    """Each ELSIF, WHEN and initializer is one. An empty one follows each COMMIT and ROLLBACK, and
    another is the end of a procedure that can commit."""
    handled_conditions: frozenset[str]
    """The lower-case condition names and the SQLSTATEs of all its EXCEPTION clauses."""


class RoutineDefinition(NamedTuple):
    header: Tokens
    """The tokens before the body."""
    body: RoutineBody
    body_offsets: tuple[int, int] | None
    """Those of the string literal, or None if `body.text` is the whole definition."""
    is_volatile: bool


@lru_cache(maxsize=1024)
def parse_routine(definition: str) -> Routine:
    """Parse `definition`: a CREATE FUNCTION, CREATE PROCEDURE or DO statement."""
    body = parse_definition(definition).body
    return Routine(tuple(body.statements), frozenset(body.handled_conditions))


@lru_cache(maxsize=256)
def parse_definition(definition: str) -> RoutineDefinition:
    """Parse `definition` as `parse_routine` does, and keep the offsets for rewriting it."""
    node_type, fields = require_statement(definition)
    if node_type not in ("CreateFunctionStmt", "DoStmt"):
        raise RoutineParseError(f"A {node_type} does not define a routine.")
    elements = [option["DefElem"] for option in fields.get("options") or fields.get("args", ())]
    options = {element["defname"]: _get_string(element.get("arg", {})) for element in elements}
    is_volatile = options.get("volatility", "volatile") == "volatile"
    tokens = scan_tokens(definition)
    if "sql_body" in fields:
        return _parse_standard_body(definition, tokens, is_volatile, fields)

    language = options.get("language", "plpgsql")
    if language not in ("plpgsql", "sql") or "as" not in options:
        raise RoutineParseError(f"The routine has no body in PL/pgSQL or SQL: it is {language}.")
    body = RoutineBody(options["as"])
    try:
        if language == "sql":
            _parse_sql_statements(body, scan_tokens(body.text), fields)
        else:
            is_procedure = node_type == "DoStmt" or "is_procedure" in fields
            names = _get_parameter_names(fields)
            PlpgsqlParser(body).parse_body(is_procedure=is_procedure, parameter_names=names)
            body.variable_preferences += (
                ("sval", "use_variable") in iter_fields(element)
                for element in elements
                if ("name", "plpgsql.variable_conflict") in iter_fields(element)
            )
    except (Mistake, IndexError, ValueError, RecursionError) as error:
        raise RoutineParseError(f"The routine's body is malformed: {error}") from None
    if node_type == "DoStmt":
        index = 3 if tokens[1].keyword == "language" else 1
    else:
        index = find_keyword(tokens, ["as"]) + 1
    # A literal may continue on further lines.
    literal = list(takewhile(lambda token: token.text[-1] in "'$", tokens[index:]))
    if not literal:
        raise RoutineParseError("The routine's body is not a plain string literal.")
    body_offsets = literal[0].start, literal[-1].end
    return RoutineDefinition(tokens[:index], body, body_offsets, is_volatile)


def _get_parameter_names(fields: Fields, skipped_modes: Container[str] = ()) -> list[str]:
    parameters = (each["FunctionParameter"] for each in fields.get("parameters", ()))
    return [
        each["name"]
        for each in parameters
        if "name" in each and each.get("mode") not in skipped_modes
    ]


def _get_string(node: dict[str, Any]) -> str:
    node = node["List"]["items"][0] if "List" in node else node
    return str(node.get("String", {}).get("sval", ""))


def _parse_standard_body(
    definition: str, tokens: Tokens, is_volatile: bool, fields: Fields
) -> RoutineDefinition:
    """Parse a definition whose body is `BEGIN ATOMIC ... END` or `RETURN expression`."""
    start = next(
        index
        for index in iterate_top_level(tokens)
        if tokens[index].keyword == "return"
        or (tokens[index].keyword, get_keyword(tokens, index + 1)) == ("begin", "atomic")
    )
    end = len(tokens) - (tokens[-1].keyword == ";")
    body = RoutineBody(definition)
    if tokens[start].keyword == "begin":
        _parse_sql_statements(body, tokens[start + 2 : end - 1], fields)
    else:
        _parse_sql_statements(body, tokens[start:end], fields)
        if body.pause_points:
            body.pause_delimiters.append((tokens[start].start, "BEGIN ATOMIC "))
            body.pause_delimiters.append((tokens[end - 1].end, "; END"))
    line_offset = body.get_line(tokens[start].start) - 1
    body.statements = [entry._replace(line=entry.line - line_offset) for entry in body.statements]
    return RoutineDefinition(tokens[:start], body, None, is_volatile)


def _is_inlined(statement: Tokens, fields: Fields) -> bool:
    """Return whether the planner is certain to replace a call by the function's one `statement`.

    It then uses its caller's snapshot, which a pause would change. `fields` define the function.
    """
    options = (each["DefElem"] for each in fields.get("options", ()))
    has_own_context = any(
        each["defname"] == "set"
        or (each["defname"] in ("security", "strict") and each["arg"]["Boolean"].get("boolval"))
        for each in options
    )
    names = _get_parameter_names(fields)
    # A parameter that is used twice prevents it, if the argument is volatile or costly.
    uses = [
        token.identifier or token.text
        for token in statement
        if token.identifier in names or re.fullmatch(r"\$\d+", token.text)
    ]
    return (
        not (has_own_context or fields.get("returnType", {}).get("setof"))
        and statement[0].keyword in ("select", "return")
        and not any(token.keyword in _PREVENTS_INLINING for token in statement[1:])
        and len(uses) == len(set(uses))
    )


def _parse_sql_statements(body: RoutineBody, tokens: Tokens, fields: Fields) -> None:
    statements = split_tokens(tokens, ";")
    body.is_inlinable = is_inlinable = len(statements) == 1 and _is_inlined(statements[0], fields)
    names = _get_parameter_names(fields, OUTPUT_MODES)
    qualifiers = [(), (*get_names(fields.get("funcname", []))[-1:],)]
    scope = frozenset((*qualifier, name) for qualifier in qualifiers for name in names)
    for statement_tokens in statements:
        first = statement_tokens[0]
        query = get_source(body.text, statement_tokens)
        if is_return := first.keyword == "return":
            query = f"SELECT{query[len(first.text) :]}"
        variables = find_filter_variables(query, scope, has_records=False)
        target = RETURN_VALUE if statement_tokens is statements[-1] else ()
        statement = RoutineStatement(
            body.get_line(first.start), (query,), variables=variables, target=target
        )
        index = body.add_statement(statement)
        body.query_spans.append(QuerySpan(statement_tokens, is_expression=is_return))
        if statement.can_access_database and not is_inlinable:
            body.pause_points.append(PausePoint(first.start, index, "SELECT ", "; "))
            # A ROW constructor gets its type from the function only if nothing wraps it.
            is_row = (
                is_return
                and "RowExpr"
                in require_statement(query).fields["targetList"][0]["ResTarget"]["val"]
            )
            if statement_tokens is statements[-1] and not is_row:
                body.add_result_pause(statement_tokens, query, is_expression=is_return)
