"""Values that only the server can compute: a column's maximum, and the entries of an index."""

import json

from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.definitions import Relation, UniqueKey
from writeskew.explore.dependence.rows import NULL, RowSet, may_overlap, project_rows
from writeskew.sql.interval_evaluator import parse_interval
from writeskew.sql.query_analyzer import find_column_names
from writeskew.sql.tokens import quote_literal


def read_maximum(catalog: Catalog, relation: Relation, name: str) -> float | None:
    """Return the greatest number or seconds in the column `name`, or else its constant default."""
    column = relation.columns.get(name)
    if not (column and column.is_quantity and relation.kind == "r"):
        return None
    default = column.default if column.default and "(" not in column.default else "NULL"
    table = _quote_name(relation.schema, relation.name)
    query = f"SELECT coalesce(max({_quote_name(name)}), ({default})) FROM {table}"
    maximum = catalog.read_value(query)
    return parse_interval(maximum) if maximum else None


def may_collide(
    catalog: Catalog, relation: Relation, key: UniqueKey, first: RowSet, second: RowSet
) -> bool:
    """Return False if the rows `first` and `second` are known to have no conflict in `key`."""
    if not may_overlap(project_rows(first, key.columns), second):
        return False
    for row in (first, second):
        predicate = _format_evaluation(relation, key.predicate, row)
        if predicate and catalog.read_value(predicate) in ("(f)", "()"):
            return False
    entries = [_format_evaluation(relation, key.expressions, row) for row in (first, second)]
    if key.is_exclusion or None in entries:
        return True
    # Records are equal even if both have a NULL.
    condition = "({0}) = ({1})" + " AND ({0}) IS NOT NULL" * key.are_nulls_distinct
    return catalog.read_value(f"SELECT {condition.format(*entries)}") != "f"


def _format_evaluation(relation: Relation, expressions: str | None, row: RowSet) -> str | None:
    """Return a query for the record of `expressions`, or None if `row` lacks one of its inputs."""
    names = find_column_names(expressions)
    if not expressions or any(len(row.get(name, ())) != 1 for name in names):
        return None
    values = {name: value for name in names for value in row[name] if value != NULL}
    table, document = _quote_name(relation.schema, relation.name), quote_literal(json.dumps(values))
    return f"SELECT ROW({expressions}) FROM json_populate_record(NULL::{table}, {document})"


def _quote_name(*parts: str) -> str:
    return ".".join('"{}"'.format(part.replace('"', '""')) for part in parts)
