"""Questions about one expression or clause of a parse tree."""

from collections.abc import Iterator
from typing import Any

from writeskew.sql.parse_tree import Fields, get_names, iter_child_nodes, iter_fields, unwrap_node
from writeskew.sql.query_analysis import (
    Parameter,
    RoutineVariable,
    Value,
    Variable,
    VariablePath,
    Variables,
)

_VARIABLE_MARK = "variable_number"
_EXACT_CASTS = {"int2", "int4", "int8", "text", "varchar", "uuid", "bool", "regclass"}
_ORDER_INSENSITIVE_AGGREGATES = {
    "count",
    "sum",
    "min",
    "max",
    "avg",
    "bool_and",
    "bool_or",
    "every",
}


def map_output_columns(select: Fields, alias: str) -> dict[str, str]:
    """Return the columns of the table `alias` that `select` returns, by output name."""
    targets = (target["ResTarget"] for target in select.get("targetList", ()))
    columns = ((target, get_column_names(target["val"])) for target in targets)
    return {
        target.get("name", names[-1]): names[-1]
        for target, names in columns
        if names and names[-2:-1] in ([], [alias])
    }


def find_referenced_names(select: Fields, alias: str) -> frozenset[str]:
    """Return the column references in `select`, without the qualifier `alias`."""
    references = (get_names(v["fields"]) for key, v in iter_fields(select) if key == "ColumnRef")
    return frozenset(names[-1] if alias in names[:-1] else ".".join(names) for names in references)


def find_sort_columns(select: Fields) -> frozenset[str] | None:
    """Return the columns that decide the order of the rows, or None if `select` cannot show it."""
    orders = [*_iter_row_orders(select.get("targetList"))]
    if "lockingClause" in select or None in orders:
        orders.append(_find_output_order(select))
    known = [each for each in orders if each is not None]
    return frozenset.intersection(*known) if known else None


def _find_output_order(select: Fields) -> frozenset[str]:
    targets = [target["ResTarget"] for target in select.get("targetList", ())]
    if any(key == "over" for key, _ in iter_fields(targets)):
        return frozenset()  # A window function runs before the sort.
    # A bare name in ORDER BY means an output column, if there is one.
    renamed = {t["name"]: get_column_names(t["val"]) for t in targets if "name" in t}
    keys = (get_column_names(each["SortBy"]["node"]) for each in select.get("sortClause", ()))
    columns = (renamed.get(names[0], names) if len(names) == 1 else names for names in keys)
    return frozenset(names[-1] for names in columns if names)


def has_independent_outputs(select: Fields) -> bool:
    """Return whether `select` lists each of its outputs, and no other clause refers to one."""
    has_reference = select.keys() & {"sortClause", "groupClause", "distinctClause"}
    has_star = any(key == "A_Star" for key, _ in iter_fields(select.get("targetList")))
    return "targetList" in select and not (has_reference or has_star)


def get_alias(range_var: Fields) -> str:
    return str(range_var.get("alias", {}).get("aliasname", range_var["relname"]))


def has_merged_columns(from_item: Fields) -> bool:
    join = from_item.get("JoinExpr", {})
    return bool(join) and (
        bool(join.keys() & {"usingClause", "isNatural"})
        or any(has_merged_columns(join[side]) for side in ("larg", "rarg"))
    )


def _iter_row_orders(value: object) -> Iterator[frozenset[str] | None]:
    """Yield the sort columns of each aggregate that can show ties, and None for other columns."""
    for node_type, fields in iter_child_nodes(value):
        is_call = node_type == "FuncCall" and "over" not in fields
        if node_type == "ColumnRef":
            yield None
        elif is_call and "agg_order" in fields:
            keys = [get_column_names(each["SortBy"]["node"]) for each in fields["agg_order"]]
            arguments = find_referenced_names({"": fields.get("args", ())}, "")
            if not arguments <= {".".join(names) for names in keys}:
                yield frozenset(names[-1] for names in keys if names)
        elif node_type != "SubLink" and not (
            is_call and get_names(fields["funcname"])[-1] in _ORDER_INSENSITIVE_AGGREGATES
        ):
            yield from _iter_row_orders(fields)


def iter_conjuncts(condition: Fields | None) -> Iterator[Fields]:
    node_type, fields = unwrap_node(condition)
    if node_type == "BoolExpr" and fields["boolop"] == "AND_EXPR":
        for argument in fields["args"]:
            yield from iter_conjuncts(argument)
    elif condition:
        yield condition


def iter_equalities(condition: Fields | None) -> Iterator[tuple[list[str], list[Value]]]:
    """Yield the column and the values of each `=` or `IN` that all of `condition` implies."""
    for node_type, fields in map(unwrap_node, iter_conjuncts(condition)):
        if node_type != "A_Expr" or get_names(fields["name"]) != ["="]:
            continue
        left, right = fields.get("lexpr", {}), fields["rexpr"]
        if fields["kind"] == "AEXPR_IN" and (names := get_column_names(left)):
            yield names, [get_value(item) for item in right["List"]["items"]]
        elif fields["kind"] == "AEXPR_OP":
            for column, value in ((left, right), (right, left)):
                if (names := get_column_names(column)) and get_value(value) is not None:
                    yield names, [get_value(value)]


def get_variable_path(node_type: str, fields: Any) -> VariablePath:
    """Return the name by which the node may refer to a variable, or () if it cannot."""
    if node_type == "ParamRef":
        return (fields.get("number", 0),)
    names = get_names(fields["fields"]) if node_type == "ColumnRef" else []
    return () if "*" in names else (*names,)


def mark_variables(value: Any, variables: Variables) -> Any:
    """Return a copy of the parse tree `value`, whose references to `variables` are no columns."""
    if isinstance(value, list):
        return [mark_variables(each, variables) for each in value]
    if not isinstance(value, dict):
        return value
    marked = {key: mark_variables(child, variables) for key, child in value.items()}
    for node_type, fields in marked.items():
        path = get_variable_path(node_type, fields)
        if path and path in variables.reported:
            fields[_VARIABLE_MARK] = variables.reported.index(path)
        elif path and path[0] in variables.shadowing:
            fields[_VARIABLE_MARK] = None
    return marked


def get_column_names(expression: Fields) -> list[str]:
    fields = expression.get("ColumnRef", {})
    return [] if _VARIABLE_MARK in fields else get_names(fields.get("fields", []))


def get_value(expression: Fields) -> Value:
    node_type, fields = unwrap_node(expression)
    if fields.get(_VARIABLE_MARK) is not None:
        return RoutineVariable(fields[_VARIABLE_MARK])
    if node_type == "TypeCast" and fields["typeName"].keys().isdisjoint(("typmods", "arrayBounds")):
        if get_names(fields["typeName"]["names"])[-1] not in _EXACT_CASTS:
            return None
        node_type, fields = unwrap_node(fields["arg"])
        if "fval" in fields and not fields["fval"]["fval"].lstrip("-").isdigit():
            return None  # The cast rounds or reformats it.
    if node_type == "ParamRef":
        return Parameter(fields.get("number", 0))
    if node_type == "ColumnRef":
        names = get_names(fields["fields"])
        return Variable(".".join(names) if names[0] in ("new", "old") else names[-1])
    if node_type != "A_Const":
        return None
    for key, default in (("ival", 0), ("fval", ""), ("sval", "")):
        if key in fields:
            return str(fields[key].get(key, default))
    return str(fields["boolval"].get("boolval", False)).lower() if "boolval" in fields else None
