"""Edits of single queries, in a session or in a routine. One that does not apply returns None."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from writeskew.explore.dependence.definitions import Relation
from writeskew.explore.repairs.routine_editor import EditableRoutine
from writeskew.explore.repairs.source_editor import EditableScript
from writeskew.explore.repairs.tables import Tables, format_columns, get_sort_key
from writeskew.sql.parse_tree import unwrap_node
from writeskew.sql.query_analysis import Operation
from writeskew.sql.query_clauses import QueryClauses, format_identifier, has_limit
from writeskew.sql.tokens import (
    Edit,
    apply_edits,
    find_keyword,
    get_keyword,
    get_source,
    split_tokens,
)

FOR_UPDATE, FOR_NO_KEY_UPDATE = "FOR UPDATE", "FOR NO KEY UPDATE"
_STRENGTH_KEYWORDS = ("for", "no", "key", "update", "share")

type QueryEdit = Callable[[QueryClauses, Sequence[QueryClauses]], Edit | None]
"""It gets a query, and all the queries of the same session or routine."""


def rewrite_script_queries(script: EditableScript, edit_query: QueryEdit) -> EditableScript:
    siblings = [query for item in script.items for query in item.queries]
    return script.replace_items(
        item._replace(
            text=apply_edits(
                item.text, filter(None, (edit_query(query, siblings) for query in item.queries))
            )
        )
        for item in script.items
    )


def rewrite_routine_queries(routine: EditableRoutine, edit_query: QueryEdit) -> Iterator[Edit]:
    return filter(None, (edit_query(query, routine.queries) for query in routine.queries))


def set_lock_strength(query: QueryClauses, strength: str) -> Edit:
    """Give `query` the locking clause `strength`, and keep any OF, NOWAIT or SKIP LOCKED."""
    if not query.lock_strength:
        return Edit(query.end, query.end, f" {strength}")
    tokens = list(takewhile(lambda each: each.keyword in _STRENGTH_KEYWORDS, query.clauses["for"]))
    return Edit(tokens[0].start, tokens[-1].end, strength)


def reduce_lock_strength(
    query: QueryClauses, _: Sequence[QueryClauses], tables: Tables
) -> Edit | None:
    """Avoid the conflict of FOR UPDATE with the FOR KEY SHARE that a foreign key takes."""
    is_referenced = query.table in tables and tables[query.table].referenced_by
    if is_referenced and query.lock_strength == "LCS_FORUPDATE":
        return set_lock_strength(query, FOR_NO_KEY_UPDATE)
    return None


def sort_batch(query: QueryClauses, _: Sequence[QueryClauses], tables: Tables) -> Edit | None:
    """Order the rows of a locking SELECT, or of an INSERT with several rows, by a unique key."""
    if query.table not in tables:
        return None
    sort_list = ""
    if query.operation is Operation.INSERT:
        sort_list = _format_insert_sort_list(query, tables[query.table])
    elif query.lock_strength and query.has_one_table and not query.has_limit:
        sort_list = format_columns(get_sort_key(tables[query.table]))
    if not sort_list:
        return None
    if tokens := query.clauses.get("order"):
        return Edit(tokens[2].start, tokens[-1].end, sort_list)
    offset = query.find_end_before("for", "on", "returning")
    return Edit(offset, offset, f" ORDER BY {sort_list}")


def sort_loops(routine: EditableRoutine) -> Iterator[Edit]:
    """Make each FOR loop over a query, and each FOREACH, visit its values in ascending order."""
    indexes = {token.start: index for index, token in enumerate(routine.tokens)}
    for tokens in (span.tokens for span in routine.body.query_spans):
        start, end, index = tokens[0].start, tokens[-1].end, indexes[tokens[0].start]
        preceding = [get_keyword(routine.tokens, index - distance) for distance in (2, 1)]
        is_unordered = find_keyword(tokens, ["order", "limit", "fetch", "for"]) == len(tokens)
        if preceding == ["in", "array"]:
            array = get_source(routine.body.text, tokens)
            yield Edit(start, end, f"ARRAY(SELECT unnest({array}) ORDER BY 1)")
        elif preceding[1] == "in" and tokens[0].keyword == "select" and is_unordered:
            yield Edit(end, end, " ORDER BY 1")


def add_on_conflict(
    query: QueryClauses,
    siblings: Sequence[QueryClauses],
    table: Relation,
    key: Sequence[str],
    updates: bool,
) -> Edit | None:
    """Make an INSERT into `table` skip a row that conflicts on `key`, or update it if `updates`.

    An empty `key` stands for any constraint.
    """
    if (query.table, query.operation) != (table.name, Operation.INSERT) or "on" in query.clauses:
        return None
    action = "NOTHING"
    if updates:
        assignments = _format_conflict_assignments(query, siblings, table, key)
        if not assignments:
            return None
        action = f"UPDATE SET {assignments}"
    target = f" ({format_columns(key)})" if key else ""
    offset = query.find_end_before("returning")
    return Edit(offset, offset, f" ON CONFLICT{target} DO {action}")


def _format_insert_sort_list(insert: QueryClauses, table: Relation) -> str:
    """Return the positions of the key among the columns of `insert`, if it can be a batch."""
    source = unwrap_node(insert.fields.get("selectStmt")).fields
    is_batch = "fromClause" in source or "larg" in source or len(source.get("valuesLists", ())) > 1
    arbiter = insert.fields.get("onConflictClause", {}).get("infer", {}).get("indexElems", ())
    key = [each["IndexElem"].get("name") for each in arbiter] or get_sort_key(table)
    columns = [each["ResTarget"]["name"] for each in insert.fields.get("cols", ())]
    columns = columns or list(table.columns)
    if not is_batch or has_limit(source) or not set(key) <= set(columns):
        return ""
    return ", ".join(str(columns.index(name) + 1) for name in key)


def _format_conflict_assignments(
    insert: QueryClauses, siblings: Sequence[QueryClauses], table: Relation, key: Sequence[str]
) -> str:
    """Return those of the UPDATE that runs if the row exists, or else one that changes nothing."""
    updates = (each for each in siblings if each.operation is Operation.UPDATE)
    update = next((each for each in updates if each.table == table.name), None)
    if not (key and update and update.has_one_table):
        # DO NOTHING would return no row.
        column = format_columns(key[:1])
        return f"{column} = EXCLUDED.{column}" if key and "returning" in insert.clauses else ""
    # A bare column would be ambiguous with that of EXCLUDED.
    alias = insert.fields["relation"].get("alias", {}).get("aliasname", table.name)
    tokens = update.clauses["set"][1:]
    offset = tokens[0].start
    qualifiers = (
        Edit(token.start - offset, token.start - offset, f"{format_identifier(alias)}.")
        for assignment in split_tokens(tokens, ",")
        for index, token in enumerate(assignment)
        if index > find_keyword(assignment, ["="])
        and token.identifier in table.columns
        and get_keyword(assignment, index - 1) not in (".", ":", "::")
        and get_keyword(assignment, index + 1) not in (".", "(")
    )
    return apply_edits(get_source(update.text, tokens), qualifiers)
