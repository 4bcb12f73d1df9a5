"""The SQL that one PL/pgSQL statement evaluates, apart from the statements nested in it."""

from collections import defaultdict
from functools import lru_cache

from writeskew.sql.dynamic_sql import CommandTemplate
from writeskew.sql.parse_tree import parse_statement
from writeskew.sql.query_rewrite import can_lock_rows
from writeskew.sql.routine_body import (
    RETURN_VALUE,
    DynamicCommand,
    QuerySpan,
    RoutineBody,
    RoutineStatement,
)
from writeskew.sql.routine_variables import Scope, find_filter_variables
from writeskew.sql.tokens import (
    Tokens,
    find_keyword,
    get_keyword,
    get_source,
    scan_tokens,
    split_tokens,
)

_ROUTINE_DEFINITIONS = ("DoStmt", "CreateFunctionStmt")
_FETCH_DIRECTIONS = frozenset(
    ["next", "prior", "first", "last", "absolute", "relative", "forward", "backward", "all"]
)
_BEFORE_OPEN_CURSOR = ("fetch", "move", "from", "in", "of", "close")

type Cursors = dict[str, tuple[str, ...]]
"""By name, the queries of the cursors in scope that can be open for no other."""


def find_assignment_operator(tokens: Tokens, start: int = 0) -> int | None:
    """Return the index of the operator, if an assignment begins at index `start`."""
    index = start + 1
    while (keyword := get_keyword(tokens, index)) in (".", "["):
        index = index + 2 if keyword == "." else find_keyword(tokens, ["]"], index + 1) + 1
    return index if keyword in (":=", "=") else None


class StatementBuilder:
    """Collects the queries of one statement, and records their spans in `body`."""

    def __init__(self, body: RoutineBody, cursors: Cursors) -> None:
        self._body = body
        self._cursors = cursors
        self.target: tuple[str, ...] = ()
        self._queries: list[str] = []
        self._is_dynamic = self._has_other_scope = False

    def build_statement(self, line: int, scope: Scope | None) -> RoutineStatement:
        """`scope` is given if the query runs to its end right after the statement's pause."""
        statement = RoutineStatement(
            line, tuple(self._queries), self._is_dynamic, target=self.target
        )
        if scope is None or self._has_other_scope or len(self._queries) != 1:
            return statement
        variables = find_filter_variables(self._queries[0], scope, has_records=True)
        fields = frozenset(each for each in variables if each not in scope and each[:-1] in scope)
        return statement._replace(variables=variables, record_fields=fields)

    def add_expressions(self, *expressions: Tokens) -> None:
        for tokens in filter(None, expressions):
            self._body.query_spans.append(QuerySpan(tokens, is_expression=True))
            self._queries.append(f"SELECT {get_source(self._body.text, tokens)}")

    def add_query(self, tokens: Tokens, cursor_header: Tokens = ()) -> None:
        """Add an SQL statement, a PERFORM or an EXECUTE. A cursor's query has a `cursor_header`."""
        keyword, is_cursor = get_keyword(tokens, 0), bool(cursor_header)
        self._body.opens_cursor |= is_cursor
        self._has_other_scope |= is_cursor or keyword == "execute"
        if keyword == "execute":
            start, end = find_into_clause(tokens)
            command = tokens[1 : find_keyword(tokens, ["into", "using"])]
            template = CommandTemplate(command)
            root = parse_statement(template.text) if template.is_exact else None
            is_known = bool(root and root.type not in _ROUTINE_DEFINITIONS and not is_cursor)
            if is_known:
                self._queries.append(template.text)
            else:
                self._is_dynamic = True
            self._body.dynamic_commands.append(DynamicCommand(command, is_cursor, is_known))
            for part in (tokens[1:start], tokens[end:]):
                self.add_expressions(*split_tokens(part, "using", ","))
            return
        allows_wrapping = can_lock_rows(cursor_header)
        self._body.query_spans.append(QuerySpan(tokens, allows_wrapping=allows_wrapping))
        start, end = find_into_clause(tokens)
        parts = (get_source(self._body.text, part) for part in (tokens[:start], tokens[end:]))
        query = " ".join(filter(None, parts))
        self._queries.append(f"SELECT{query[len(keyword) :]}" if keyword == "perform" else query)

    def add_loop_source(self, tokens: Tokens) -> bool:
        """Add what follows IN in a FOR loop, and return whether each iteration fetches a row."""
        if find_keyword(tokens, [".."]) < len(tokens):
            bounds = tokens[1:] if tokens[0].keyword == "reverse" else tokens
            self.add_expressions(*split_tokens(bounds, "..", "by"))
            return False
        if tokens[0].identifier in self._cursors:
            self._add_cursor(tokens)
        else:
            self.add_query(tokens)
        return True

    def add_simple_statement(self, tokens: Tokens) -> None:
        """Add a statement that has no nested statements. `tokens` omits the semicolon."""
        if operator := find_assignment_operator(tokens):
            target = tokens[:operator]
            self._body.assignments += [(target[0].identifier, tokens[operator + 1 :])] * (
                len(target) == 1
            )
            has_subscript = any(token.keyword == "[" for token in target)
            self.add_expressions(tokens[operator + 1 :], target if has_subscript else ())
            self.target = (
                () if has_subscript else tuple(each.identifier or each.text for each in target[::2])
            )
            return
        match tokens[0].keyword, get_keyword(tokens, 1):
            case "null" | "get" | "close", _:
                pass
            case "return", "new" | "old" if len(tokens) == 2:
                pass  # A trigger hands its row on, and reads none of its columns.
            case "return", "query" if len(tokens) > 2:
                self.add_query(tokens[2:])
            case "return", second:
                self.add_expressions(tokens[2 if second == "next" else 1 :])
                self.target = RETURN_VALUE
            case "exit" | "continue", _:
                self.add_expressions(tokens[find_keyword(tokens, ["when"]) + 1 :])
            case "assert", _:
                self.add_expressions(*split_tokens(tokens[1:], ","))
            case "raise", _:
                using = find_keyword(tokens, ["using"])
                self.add_expressions(*split_tokens(tokens[:using], ",")[1:])
                self.add_expressions(*(part[2:] for part in split_tokens(tokens[using + 1 :], ",")))
            case "open", _ if query := tokens[find_keyword(tokens, ["for"]) + 1 :]:
                name = tokens[1].identifier
                self.add_query(query, tokens[: -len(query)])
                if not self._is_dynamic and name in _find_cursors_opened_once(self._body.text):
                    self._cursors[name] = tuple(self._queries)
            case "open", _:
                self._add_cursor(tokens[1:])
            case "fetch" | "move", _:
                *direction, cursor = tokens[1 : find_keyword(tokens, ["into"])]
                count = direction[:-1]  # FROM or IN follows a direction.
                while get_keyword(count, 0) in _FETCH_DIRECTIONS:
                    del count[0]
                self.add_expressions(count)
                self._add_cursor([cursor])
            case _:
                self.add_query(tokens)

    def _add_cursor(self, tokens: Tokens) -> None:
        """Add a cursor's name and arguments. An unknown cursor may be open for any query."""
        for argument in split_tokens(tokens[2:-1], ","):
            is_named = get_keyword(argument, 1) in (":=", "=>")
            self.add_expressions(argument[2:] if is_named else argument)
        self._has_other_scope = True
        self._queries += self._cursors.get(tokens[0].identifier, ())
        self._is_dynamic |= tokens[0].identifier not in self._cursors


@lru_cache(maxsize=1)
def _find_cursors_opened_once(body_text: str) -> frozenset[str]:
    """Return the local cursor variables that only one OPEN can assign."""
    tokens = scan_tokens(body_text)
    mentions: dict[str, list[int]] = defaultdict(list)
    for index, token in enumerate(tokens):
        if get_keyword(tokens, index - 1) not in _BEFORE_OPEN_CURSOR:
            mentions[token.identifier].append(index)
    return frozenset(
        name
        for name, (first, *others) in mentions.items()
        if [each.keyword for each in tokens[first + 1 : first + 3]] == ["refcursor", ";"]
        and [get_keyword(tokens, index - 1) for index in others] == ["open"]
    )


def find_into_clause(tokens: Tokens) -> tuple[int, int]:
    """Return the index range of the INTO clause that names variables, or an empty range."""
    for start, token in enumerate(tokens):
        is_sql = get_keyword(tokens, start - 1) in ("insert", "merge")
        if token.keyword == "into" and not is_sql and tokens[0].keyword != "import":
            end = start + (3 if get_keyword(tokens, start + 1) == "strict" else 2)
            while get_keyword(tokens, end) in (".", ","):
                end += 2
            return start, end
    return len(tokens), len(tokens)
