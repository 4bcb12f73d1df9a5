"""What the dependence analysis needs to know of a routine's definition."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from writeskew.sql.dynamic_sql import CommandTemplate
from writeskew.sql.parse_tree import Fields, parse_statement
from writeskew.sql.plpgsql import OUTPUT_MODES, parse_definition
from writeskew.sql.query_analysis import FunctionCall
from writeskew.sql.query_analyzer import analyze_query
from writeskew.sql.rewrite import find_unknown_commands
from writeskew.sql.routine_body import (
    RoutineBody,
    RoutineParseError,
    RoutineStatement,
    require_statement,
)
from writeskew.sql.statement_kind import StatementKind, classify_statement
from writeskew.sql.tokens import Edit, apply_edits, get_source, scan_tokens

_MENTION = "writeskew variable"


class RoutineSummary(NamedTuple):
    body: RoutineBody
    parameters: Sequence[tuple[str, Fields]]
    """The name and the default of each input parameter."""
    assignments: Sequence[tuple[str, Fields]]
    variable_names: frozenset[str]
    local_names: frozenset[str]
    """The variables that only its own statements can read, and only by these names."""
    command_templates: tuple[str, ...]
    """Approximations of the queries and settings that it runs by EXECUTE."""

    @property
    def needs_instrumentation(self) -> bool:
        """Without it, some schedule or some error inside the routine cannot be forced."""
        body = self.body
        statement_count = sum(bool(each.queries) for each in body.statements)
        return statement_count > 1 or bool(body.handled_conditions or body.dynamic_commands)

    def iter_uses(self, name: str) -> Iterator[tuple[RoutineStatement, list[FunctionCall]]]:
        """Yield each statement that may read the variable `name`, with each mention as a call."""
        for statement in self.body.statements:
            for query in statement.queries:
                mentions = [each for each in scan_tokens(query) if each.identifier == name]
                edits = [Edit(each.start, each.end, f'"{_MENTION}"()') for each in mentions]
                if analysis := analyze_query(apply_edits(query, edits)):
                    yield statement, [each for each in analysis.calls if each.name == _MENTION]
                elif mentions:
                    yield statement, [FunctionCall(_MENTION)]

    def bind_arguments(self, arguments: Sequence[Fields]) -> Iterator[tuple[str, Fields]]:
        """Yield each parameter's name with its expression in a call with `arguments`."""
        named = [each["NamedArgExpr"] for each in arguments if "NamedArgExpr" in each]
        by_name = {each["name"]: each["arg"] for each in named}
        positional = dict(enumerate(arguments[: len(arguments) - len(named)]))
        for index, (name, default) in enumerate(self.parameters):
            yield name, positional.get(index) or by_name.get(name, default)


@lru_cache(maxsize=1024)
def summarize_routine(definition: str) -> RoutineSummary | None:
    """Return None unless `definition` is a routine in SQL or PL/pgSQL. The result is shared."""
    try:
        body = parse_definition(definition).body
        fields = require_statement(definition).fields
    except RoutineParseError:
        return None
    parameters = [each["FunctionParameter"] for each in fields.get("parameters", ())]
    local_names = body.variable_names - {each.get("name") for each in parameters}
    templates = (CommandTemplate(command).text for command in find_unknown_commands(body))
    return RoutineSummary(
        body,
        [
            (each.get("name", ""), each.get("defexpr", {}))
            for each in parameters
            if each.get("mode") not in OUTPUT_MODES
        ],
        [(name, _parse_expression(get_source(body.text, v))) for name, v in body.assignments if v],
        frozenset(body.variable_names),
        frozenset(() if body.has_alias else local_names),
        tuple(
            template
            for template in templates
            if classify_statement(template) in (StatementKind.QUERY, StatementKind.SETTING)
            and require_statement(template).type != "DoStmt"
        ),
    )


def _parse_expression(text: str) -> Fields:
    root = parse_statement(f"SELECT {text}")
    targets = root.fields.get("targetList", ()) if root else ()
    return targets[0]["ResTarget"]["val"] if targets else {}
