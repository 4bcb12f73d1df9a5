"""Finds the SELECTs that choose the rows of an UPDATE or a DELETE, as a job queue's claim does."""

from collections.abc import Iterator, Mapping

from writeskew.sql.parse_tree import Fields, get_names, unwrap_node
from writeskew.sql.query_expressions import (
    get_alias,
    get_column_names,
    iter_conjuncts,
    map_output_columns,
)


def iter_key_sources(statement: Fields) -> Iterator[tuple[str, Fields]]:
    """Yield each column that `statement` equates with the same column of a SELECT, and the SELECT.

    The SELECT is a subquery, as in `id IN (SELECT id ...)`, or a CTE that the statement joins.
    """
    ctes = {
        cte["ctename"]: unwrap_node(cte["ctequery"]).fields
        for each in statement.get("withClause", {}).get("ctes", ())
        if "aliascolnames" not in (cte := each["CommonTableExpr"])
    }
    from_items = (*statement.get("fromClause", ()), *statement.get("usingClause", ()))
    joined = {
        get_alias(table): ctes[table["relname"]]
        for item in from_items
        if (table := item.get("RangeVar", {})).get("relname") in ctes
        and "schemaname" not in table
        and "colnames" not in table.get("alias", ())
    }
    alias = get_alias(statement["relation"])
    for left, right in _iter_equated_operands(statement):
        *qualifier, column = get_column_names(left) or [""]
        is_own = qualifier == [alias] or not (qualifier or from_items)
        if column and is_own and (select := _find_select(right, column, joined)):
            yield column, select


def _iter_equated_operands(statement: Fields) -> Iterator[tuple[Fields, Fields]]:
    for conjunct in iter_conjuncts(statement.get("whereClause")):
        node_type, fields = unwrap_node(conjunct)
        if node_type == "SubLink" and "testexpr" in fields and "operName" not in fields:
            yield fields["testexpr"], conjunct
        elif fields.get("kind") == "AEXPR_OP" and get_names(fields["name"]) == ["="]:
            yield fields.get("lexpr", {}), fields["rexpr"]
            yield fields["rexpr"], fields.get("lexpr", {})


def _find_select(operand: Fields, column: str, joined: Mapping[str, Fields]) -> Fields | None:
    """Return the SELECT whose `column` is the value of `operand`."""
    node_type, fields = unwrap_node(operand)
    if node_type == "SubLink" and fields["subLinkType"] in ("EXPR_SUBLINK", "ANY_SUBLINK"):
        select = unwrap_node(fields["subselect"]).fields
        return select if [*_map_columns(select).values()] == [column] else None
    *qualifier, name = get_column_names(operand) or [""]
    if len(qualifier) != 1 or qualifier[0] not in joined:
        return None
    outputs = _map_columns(select := joined[qualifier[0]])
    return select if outputs.get(name, name if "*" in outputs else "") == column else None


def _map_columns(select: Fields) -> dict[str, str]:
    table = select.get("fromClause", [{}])[0].get("RangeVar")
    return map_output_columns(select, get_alias(table)) if table else {}
