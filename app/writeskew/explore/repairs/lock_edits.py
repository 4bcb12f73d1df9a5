"""Edits that add locks to a session or a routine: at a read, or first and in one order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from writeskew.explore.race_file.meta_commands import QUIT_COMMANDS
from writeskew.explore.repairs.query_edits import FOR_NO_KEY_UPDATE, FOR_UPDATE, set_lock_strength
from writeskew.explore.repairs.routine_editor import EditableRoutine
from writeskew.explore.repairs.source_editor import EditableScript, ScriptItem
from writeskew.explore.repairs.tables import Tables, format_columns, get_sort_key
from writeskew.explore.repairs.transaction_edits import insert_first_statements, iter_transactions
from writeskew.sql.query_analysis import Operation
from writeskew.sql.query_clauses import QueryClauses
from writeskew.sql.tokens import Edit, apply_edits

_TRANSACTION_LOCK = "SELECT pg_advisory_xact_lock(1)"
_SESSION_LOCK, _SESSION_UNLOCK = "SELECT pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"


def lock_script_reads(
    script: EditableScript, table: str, tables: Tables, selection: slice
) -> EditableScript:
    """Lock `selection` among the statements of `script` that read `table` without a lock."""
    items = list(script.items)
    reads = [
        (index, queries[0])
        for index, item in enumerate(items)
        if (queries := _filter_unlocked_reads(item.queries, table))
    ]
    for index, query in reversed(reads[selection]):
        item = items[index]
        if query.is_lockable:
            text = apply_edits(item.text, [set_lock_strength(query, FOR_UPDATE)])
            items[index] = item._replace(text=text)
        else:
            # A separate statement, so that the query takes its snapshot after the wait.
            items.insert(index, item.create_sibling(_format_lock([query], tables, FOR_UPDATE)))
    return script.replace_items(items)


def lock_routine_reads(
    routine: EditableRoutine, table: str, tables: Tables, selection: slice
) -> Iterator[Edit]:
    """Lock `selection` among the queries of `routine` that read `table` without a lock."""
    strength = _choose_routine_strength(table, tables)
    for query in _filter_unlocked_reads(routine.queries, table)[selection]:
        if query.is_lockable:
            yield set_lock_strength(query, strength)
        else:
            offset = routine.find_statement_offset(query)
            yield routine.insert_select(offset, _format_lock([query], tables, strength))


def lock_script_rows_first(
    script: EditableScript, tables: Tables, includes_reads: bool
) -> EditableScript:
    """Begin each transaction by locking its rows: tables by name, and rows by key."""
    statements = {}
    for transaction in iter_transactions(script.items):
        queries = (query for index in transaction for query in script.items[index].queries)
        groups = _group_by_table(queries, tables, includes_reads)
        statements[transaction] = [_format_lock(group, tables, FOR_UPDATE) for group in groups]
    return insert_first_statements(script, statements)


def lock_routine_rows_first(
    routine: EditableRoutine, tables: Tables, includes_reads: bool
) -> Iterator[Edit]:
    """Begin `routine` by locking its rows: tables by name, and rows by key."""
    for group in _group_by_table(routine.queries, tables, includes_reads):
        lock = _format_lock(group, tables, _choose_routine_strength(group[0].table, tables))
        yield routine.insert_select(routine.first_statement_offset, lock)


def add_transaction_lock(script: EditableScript) -> EditableScript:
    transactions = iter_transactions(script.items)
    return insert_first_statements(script, {each: [_TRANSACTION_LOCK] for each in transactions})


def add_routine_lock(routine: EditableRoutine) -> Iterator[Edit]:
    yield routine.insert_select(routine.first_statement_offset, _TRANSACTION_LOCK)


def add_session_lock(script: EditableScript) -> EditableScript:
    """Hold an advisory lock throughout `script`, which leaves all its commits where they are."""
    first = script.items[0]
    items: list[ScriptItem] = [first.create_sibling(_SESSION_LOCK)]
    for item in script.items:
        items += [item.create_sibling(_SESSION_UNLOCK)] * (item.command in QUIT_COMMANDS) + [item]
    return script.replace_items([*items, first.create_sibling(_SESSION_UNLOCK)])


def _choose_routine_strength(table: str, tables: Tables) -> str:
    """Avoid FOR UPDATE if a foreign key may have taken FOR KEY SHARE before a trigger runs."""
    return FOR_NO_KEY_UPDATE if tables[table].referenced_by else FOR_UPDATE


def _filter_unlocked_reads(queries: Iterable[QueryClauses], table: str) -> list[QueryClauses]:
    return [
        query
        for query in queries
        if (query.table, query.operation) == (table, Operation.SELECT)
        and not query.locks_exclusively
    ]


def _group_by_table(
    queries: Iterable[QueryClauses], tables: Tables, includes_reads: bool
) -> list[list[QueryClauses]]:
    groups: dict[tuple[str, str], list[QueryClauses]] = defaultdict(list)
    for query in queries:
        is_read = query.operation is Operation.SELECT
        is_included = query.locks_exclusively or (includes_reads and is_read)
        is_simple = query.has_one_table and not query.has_subquery_condition
        if is_included and is_simple and query.table in tables:
            groups[query.table, query.source].append(query)
    return [groups[key] for key in sorted(groups)]


def _format_lock(queries: Sequence[QueryClauses], tables: Tables, strength: str) -> str:
    """Return a statement that locks the rows of all `queries`, which have one source."""
    first = queries[0]
    conditions = list(dict.fromkeys(query.get_clause_text("where") for query in queries))
    clauses = [f"SELECT 1 FROM {first.source}"]
    if all(conditions):
        disjunction = " OR ".join(f"({condition})" for condition in conditions)
        clauses.append(f"WHERE {disjunction if len(conditions) > 1 else conditions[0]}")
    if first.has_one_table and (key := get_sort_key(tables[first.table])):
        clauses.append(f"ORDER BY {format_columns(key)}")
    return " ".join([*clauses, strength])
