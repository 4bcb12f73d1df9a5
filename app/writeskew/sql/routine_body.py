"""The statements of a routine's body, and the offsets at which it can be paused."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from writeskew.errors import WriteskewError
from writeskew.sql.parse_tree import Fields, Node, get_names, iter_fields, parse_statement
from writeskew.sql.polling_loops import PollingLoop
from writeskew.sql.query_analysis import VariablePath
from writeskew.sql.query_rewrite import OFFSET_PAUSE
from writeskew.sql.tokens import Tokens

# Built-in functions whose result no other session can influence. Any other call gets a pause.
_SESSION_LOCAL_FUNCTIONS = frozenset(
    """
    abs array_append array_cat array_length array_lower array_position array_remove array_to_string
    array_upper btrim cardinality ceil char_length concat concat_ws current_setting date_part
    date_trunc extract floor format generate_series hashtext hashtextextended json_build_array
    json_build_object jsonb_array_length jsonb_build_array jsonb_build_object jsonb_set jsonb_typeof
    left length lower lpad ltrim make_interval md5 mod now pg_notify pg_trigger_depth position
    power quote_ident quote_literal quote_nullable regexp_replace repeat replace right round
    row_to_json rpad rtrim split_part string_to_array strpos substr substring timezone to_char
    to_json to_jsonb transaction_timestamp trunc unnest upper
    """.split()  # noqa: SIM905
)


RETURN_VALUE = ("",)
"""In place of a variable's name."""


class RoutineParseError(WriteskewError):
    """The text is not a PL/pgSQL or SQL routine that this package can parse."""


class RoutineStatement(NamedTuple):
    line: int
    """Its line in the body, as the server counts in an error's context."""
    queries: tuple[str, ...] = ()
    """The SQL that it evaluates itself, without that of the statements nested in it."""
    is_dynamic: bool = False
    """Whether it also runs SQL that is unknown until run time."""
    ends_transaction: bool = False
    variables: tuple[VariablePath, ...] = ()
    """Those that choose the rows of its one query. Its pause reports their values."""
    record_fields: frozenset[VariablePath] = frozenset()
    """Those of `variables` whose record may be unassigned."""
    target: tuple[str, ...] = ()
    """The name, such as `new.id`, that gets the value of its one expression, or RETURN_VALUE."""

    @property
    def can_access_database(self) -> bool:
        """Whether another session can influence this statement, or observe it."""
        query_accesses = [_can_access_database(query) for query in self.queries]
        return self.is_dynamic or self.ends_transaction or any(query_accesses)


class PausePoint(NamedTuple):
    """An insertion of `prefix`, a call that pauses and returns false, and `suffix` at `offset`."""

    offset: int
    statement_index: int
    prefix: str
    suffix: str


class QuerySpan(NamedTuple):
    """The tokens of one SQL statement or expression in a body."""

    tokens: Tokens
    is_expression: bool = False
    allows_wrapping: bool = True
    """False for a cursor whose outermost locking clause is an error, which wrapping would hide."""


class DynamicCommand(NamedTuple):
    """The expression whose value an EXECUTE runs."""

    tokens: Tokens
    is_cursor: bool
    is_known: bool
    """It is one statement, in which only constants vary."""


@dataclass
class RoutineBody:
    text: str
    statements: list[RoutineStatement] = field(default_factory=list)
    handled_conditions: set[str] = field(default_factory=set)
    query_spans: list[QuerySpan] = field(default_factory=list)
    dynamic_commands: list[DynamicCommand] = field(default_factory=list)
    assignments: list[tuple[str, Tokens]] = field(default_factory=list)
    """Each variable's name and value. A declaration without an initializer has no tokens."""
    variable_names: set[str] = field(default_factory=set)
    """Of the parameters, and of the variables of every block and loop."""
    protected_spans: list[tuple[int, int]] = field(default_factory=list)
    """The offsets of the statements between each BEGIN and its EXCEPTION."""
    variable_preferences: list[bool] = field(default_factory=list)
    """Whether `variable_conflict` is `use_variable`: in the body, each nested DO and each SET."""
    opens_cursor: bool = False
    has_alias: bool = False
    """It declares another name for a variable, perhaps for NEW."""
    is_inlinable: bool = False
    """The planner may replace a call by the body, which therefore has no pause."""
    pause_points: list[PausePoint] = field(default_factory=list)
    pause_delimiters: list[tuple[int, str]] = field(default_factory=list)
    """Offsets and texts that open the constructs which `pause_points` close."""
    polling_loops: list[PollingLoop] = field(default_factory=list)
    raise_offsets: list[int] = field(default_factory=list)
    """Of each ASSERT, and each RAISE of an error."""
    return_pauses: list[tuple[int, str]] = field(default_factory=list)
    """Offsets and texts that pause a function at its end. `{}` stands for the call."""

    @property
    def always_prefers_variables(self) -> bool:
        """A name means a variable, if there is one: nothing overrides `use_variable`."""
        return self.variable_preferences == [True]

    def get_line(self, offset: int) -> int:
        """Return the number of the line that contains `offset`."""
        return self.text.count("\n", 0, offset) + 1

    def add_result_pause(self, tokens: Tokens, query: str, *, is_expression: bool) -> None:
        """Pause a function's result, `tokens`, after its snapshot. `query` is equivalent to it."""
        node_type, fields = require_statement(query)
        if node_type != "SelectStmt" or fields.keys() & {"limitOffset", "lockingClause"}:
            return
        start, end = tokens[0].end, tokens[-1].end
        if is_expression and _is_plain_expression(fields):
            # Unlike a query, this adds no line to an error's context.
            self.return_pauses += [(start, " writeskew.get_first("), (end, ", {})")]
        else:
            self.return_pauses.append((end, OFFSET_PAUSE))

    def add_statement(self, statement: RoutineStatement) -> int:
        """Append `statement`, and return its index."""
        self.statements.append(statement)
        return len(self.statements) - 1


def require_statement(sql: str) -> Node:
    """Return the root of the one statement in `sql`, or raise RoutineParseError."""
    root = parse_statement(sql)
    if root is None:
        raise RoutineParseError(f"Cannot parse {sql[:200]!r} as one statement.")
    return root


def _is_plain_expression(select: Fields) -> bool:
    (target, *others), clauses = (
        select.get("targetList", [{}]),
        select.keys() - {"op", "limitOption"},
    )
    return clauses == {"targetList"} and not others and "name" not in target["ResTarget"]


@lru_cache(maxsize=4096)
def _can_access_database(query: str) -> bool:
    node_type, fields = require_statement(query)
    if node_type != "SelectStmt":
        return node_type != "VariableSetStmt"
    for key, value in iter_fields(fields):
        if key == "funcname":
            *schema, name = get_names(value)
            if name not in _SESSION_LOCAL_FUNCTIONS or schema not in ([], ["pg_catalog"]):
                return True
        elif key == "relname":
            return True
    return False
