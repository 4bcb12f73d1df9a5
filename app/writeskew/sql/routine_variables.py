"""The variables that choose the rows of a routine's statement, and how its pause reports them.

A pause evaluates only names that the statement itself is about to resolve, and passes them only to
built-in functions that accept any type. It skips an unassigned record, as a cached plan may.
"""

from collections.abc import Iterator, Sequence

from writeskew.sql.parse_tree import iter_fields, parse_statement
from writeskew.sql.query_analysis import RoutineVariable, VariablePath, Variables
from writeskew.sql.query_analyzer import analyze_query
from writeskew.sql.query_expressions import get_variable_path
from writeskew.sql.tokens import Tokens, get_keyword, scan_tokens

type Scope = frozenset[VariablePath]

VARIABLE_TYPES = {16: "bool", 20: "int", 21: "int", 23: "int", 25: "text", 1043: "text"}
VARIABLE_TYPES |= {2950: "uuid"}
"""By oid, those whose values are equal only if their text is equal."""

_STATEMENTS_WITH_VARIABLES = ("SelectStmt", "InsertStmt", "UpdateStmt", "DeleteStmt")
_FORMAT_VARIABLE = (
    "CASE WHEN pg_catalog.pg_typeof({0})::pg_catalog.oid IN ({1}) AND pg_catalog.num_nulls({0}) = 0"
    " AND pg_catalog.pg_collation_for(pg_catalog.concat({0})) = '\"default\"'"
    " THEN pg_catalog.concat(pg_catalog.pg_typeof({0})::pg_catalog.oid, ' ', {0}) END"
)


def find_filter_variables(
    query: str, scope: Scope, *, has_records: bool
) -> tuple[VariablePath, ...]:
    """Return the names in `scope` that `query` equates with a column or inserts into one.

    If `has_records`, so is any name whose qualifier is no table of `query`, such as `NEW.id`.
    """
    root = parse_statement(query)
    if not root or root.type not in _STATEMENTS_WITH_VARIABLES:
        return ()
    fields = [*iter_fields(root.fields)]
    if not any(key == "relname" for key, _ in fields):
        return ()
    # A column alias hides which names are columns.
    has_aliases = any(key == "colnames" for key, _ in fields)
    tokens = scan_tokens(query)
    # The server may fold or truncate a name otherwise than the scanner, which then lacks it.
    qualifiers = {each.identifier for each in tokens}.difference(_iter_table_names(tokens))
    paths = dict.fromkeys(get_variable_path(key, value) for key, value in fields)
    candidates = [
        path
        for path in paths
        if (len(path) == 1 and not has_aliases and (path in scope or isinstance(path[0], int)))
        or (len(path) == 2 and path[0] in qualifiers and (path in scope or has_records))
    ]
    analysis = analyze_query(query, Variables((*candidates,))) if candidates else None
    used = {
        value.number
        for table in (analysis.tables if analysis else ())
        for values in table.conditions.values()
        for value in values
        if isinstance(value, RoutineVariable)
    }
    return tuple(candidates[number] for number in sorted(used))


def format_variables(paths: Sequence[VariablePath], record_fields: Scope) -> str:
    """Return an SQL array with the type's oid and the text of each of `paths`, or else NULL."""
    type_oids = ", ".join(map(str, VARIABLE_TYPES))
    items = []
    for path in paths:
        item = _FORMAT_VARIABLE.format(".".join(map(quote_name, path)), type_oids)
        if path in record_fields:
            item = f"CASE WHEN pg_catalog.num_nulls({quote_name(path[0])}) = 0 THEN {item} END"
        items.append(item)
    return f"ARRAY[{', '.join(items)}]"


def _iter_table_names(tokens: Tokens) -> Iterator[str]:
    """Yield every identifier in `tokens` that may name a table or an alias."""
    yield "excluded"
    returning = next((i for i, each in enumerate(tokens) if each.keyword == "returning"), None)
    for index, token in enumerate(tokens):
        is_row_version = token.identifier in ("old", "new") and index > (returning or len(tokens))
        if is_row_version or get_keyword(tokens, index + 1) != ".":
            yield token.identifier


def quote_name(name: str | int) -> str:
    return f"${name}" if isinstance(name, int) else '"{}"'.format(name.replace('"', '""'))
