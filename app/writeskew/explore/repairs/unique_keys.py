"""The keys that queries treat as unique, which are the candidates for a unique constraint."""

from collections.abc import Iterator, Sequence

from writeskew.explore.dependence.definitions import Relation
from writeskew.sql.parse_tree import Fields, get_names, unwrap_node
from writeskew.sql.query_analysis import Operation
from writeskew.sql.query_clauses import QueryClauses, iter_aggregates

_EXISTENCE_AGGREGATES = ("count", "min", "max")
"""With these a lookup may ask whether one row exists. With `sum`, it expects several."""


def iter_implied_keys(query: QueryClauses, table: Relation) -> Iterator[tuple[str, ...]]:
    """Yield the columns of `table` by which `query` looks up one row, or counts duplicates."""
    fields = query.fields
    if query.operation is not Operation.SELECT or not query.has_one_table:
        return
    aggregates = list(iter_aggregates(fields))
    filter_columns = _find_equality_columns(fields.get("whereClause"), table)
    if filter_columns is None or any(name not in _EXISTENCE_AGGREGATES for name, _ in aggregates):
        return
    expression_lists = [call["args"] for _, call in aggregates if call.get("agg_distinct")]
    if "havingClause" in fields:
        expression_lists.append(fields.get("groupClause", []))
    for expressions in expression_lists or [[]]:
        columns = _find_columns(expressions, table)
        if columns is not None and (key := tuple(dict.fromkeys([*filter_columns, *columns]))):
            yield key


def _find_equality_columns(condition: Fields | None, table: Relation) -> list[str] | None:
    """Return the columns that `condition` equates with values, or None if it tests more."""
    if condition is None:
        return []
    node_type, fields = unwrap_node(condition)
    if fields.get("boolop") == "AND_EXPR":
        parts = [_find_equality_columns(argument, table) for argument in fields["args"]]
        return None if None in parts else [column for part in parts for column in part or ()]
    if node_type == "A_Expr" and (fields["kind"], get_names(fields["name"])) == ("AEXPR_OP", ["="]):
        return _find_columns([fields["lexpr"]], table) or _find_columns([fields["rexpr"]], table)
    return None


def _find_columns(expressions: Sequence[Fields], table: Relation) -> list[str] | None:
    """Return the column that each of `expressions` names, or None if one is anything else."""
    columns: list[str] = []
    for node_type, fields in map(unwrap_node, expressions):
        if node_type == "RowExpr" and (members := _find_columns(fields.get("args", []), table)):
            columns += members
        elif (
            node_type == "ColumnRef" and (name := get_names(fields["fields"])[-1]) in table.columns
        ):
            columns.append(name)
        else:
            return None
    return columns
