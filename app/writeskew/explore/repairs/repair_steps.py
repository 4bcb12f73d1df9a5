"""The steps of which a repair consists: each is an edit with its title and its assumption."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from writeskew.explore.dependence.definitions import Relation
from writeskew.explore.repairs import lock_edits, query_edits, transaction_edits
from writeskew.explore.repairs.query_edits import QueryEdit
from writeskew.explore.repairs.routine_editor import EditableRoutine, parse_routine_item
from writeskew.explore.repairs.source_editor import EditableRace, EditableScript, ScriptItem
from writeskew.explore.repairs.tables import Tables, format_columns
from writeskew.sql.query_clauses import format_identifier
from writeskew.sql.tokens import Edit
from writeskew.trace.sqlstates import DEADLOCK_DETECTED

_ADVISORY_LOCK_ASSUMPTION = (
    "every writer takes the same lock first, at READ COMMITTED, with a key that nothing else uses"
)


class Scope(NamedTuple):
    """The names of the sessions and routines that a candidate may edit."""

    sessions: Collection[str] = ()
    routines: Collection[str] = ()


class RepairStep(NamedTuple):
    title: str
    assumption: str
    """Both are clauses, to be joined with those of other steps."""
    edit_script: Callable[[EditableScript], EditableScript] = lambda script: script
    edit_routine: Callable[[EditableRoutine], Iterable[Edit]] = lambda _: ()
    setup_statement: str = ""
    """To be appended to the set-up."""
    suppresses_conflicts: bool = False
    """A write may silently be lost, although no rule notices."""

    def apply(self, race: EditableRace, scope: Scope) -> EditableRace:
        def rewrite_item(item: ScriptItem) -> ScriptItem:
            routine = parse_routine_item(item) if scope.routines else None
            if not routine or routine.name not in scope.routines:
                return item
            return item._replace(text=routine.format_definition(self.edit_routine(routine)))

        setups = [script.replace_items(map(rewrite_item, script.items)) for script in race.setups]
        if self.setup_statement and setups:
            last = setups.pop()
            setups.append(last.replace_items([*last.items, ScriptItem(self.setup_statement)]))
        sessions = {
            name: self.edit_script(script) if name in scope.sessions else script
            for name, script in race.sessions.items()
        }
        return EditableRace(tuple(setups), sessions)


ADVISORY_LOCK = RepairStep(
    "take an advisory lock first",
    _ADVISORY_LOCK_ASSUMPTION,
    lock_edits.add_transaction_lock,
    lock_edits.add_routine_lock,
)
SESSION_LOCK = RepairStep(
    "hold an advisory lock for the whole session",
    f"{_ADVISORY_LOCK_ASSUMPTION}, and releases it after an error too",
    lock_edits.add_session_lock,
)
READ_COMMITTED = RepairStep(
    "run at READ COMMITTED",
    "nothing else in the transaction needs one snapshot throughout",
    partial(transaction_edits.set_isolation_level, level="READ COMMITTED"),
)
SAVEPOINT = RepairStep(
    "roll back to a savepoint after the error",
    "every writer that goes on after this error does the same",
    transaction_edits.add_savepoints,
)


def create_merge_step(
    has_effect: Callable[[ScriptItem], bool], log_tables: Collection[str]
) -> RepairStep:
    """`log_tables` get rows that commit on their own and that no session reads."""
    assumption = "nothing in the session has to be committed before the rest goes on"
    if log_tables:
        assumption += (
            f", and that a row of {' or '.join(log_tables)} does not stand for an effect outside "
            "the database. If it does, write it as writeskew.record_effect and ask again"
        )
    edit_script = partial(transaction_edits.merge_transactions, has_effect=has_effect)
    return RepairStep("use one transaction", assumption, edit_script)


def create_read_lock_step(table: str, tables: Tables, selection: slice) -> RepairStep:
    return RepairStep(
        f"lock the rows of {table} before relying on them",
        f"every writer locks the same rows of {table} first, and that those rows exist",
        partial(lock_edits.lock_script_reads, table=table, tables=tables, selection=selection),
        partial(lock_edits.lock_routine_reads, table=table, tables=tables, selection=selection),
    )


def create_lock_order_step(tables: Tables, includes_reads: bool) -> RepairStep:
    return RepairStep(
        "lock the rows first and in one order",
        "every writer locks its rows in this order, and that those rows exist",
        partial(lock_edits.lock_script_rows_first, tables=tables, includes_reads=includes_reads),
        partial(lock_edits.lock_routine_rows_first, tables=tables, includes_reads=includes_reads),
    )


def create_isolation_step(level: str) -> RepairStep:
    edit_script = partial(transaction_edits.set_isolation_level, level=level)
    return RepairStep(f"run at {level}", f"every writer runs at {level}", edit_script)


def create_retry_step(sqlstates: frozenset[str]) -> RepairStep:
    assumption = "your code retries the whole transaction, which has no effect outside the database"
    if DEADLOCK_DETECTED in sqlstates:
        assumption += ". Each deadlock costs a wait of deadlock_timeout, which is usually 1 s"
    edit_script = partial(transaction_edits.add_retries, sqlstates=sqlstates)
    return RepairStep(f"retry on {' or '.join(sorted(sqlstates))}", assumption, edit_script)


_SORT_ASSUMPTION = "every writer sorts its rows in this way, and that nothing needs their old order"

SORTED_LOOP = RepairStep(
    "sort the values of the loop", _SORT_ASSUMPTION, edit_routine=query_edits.sort_loops
)


def create_sort_step(tables: Tables) -> RepairStep:
    edit_query = partial(query_edits.sort_batch, tables=tables)
    return _create_query_step("sort the batch with ORDER BY", _SORT_ASSUMPTION, edit_query)


def create_weaker_lock_step(tables: Tables) -> RepairStep:
    return _create_query_step(
        "lock with FOR NO KEY UPDATE",
        "the transaction neither deletes the locked rows nor changes their keys",
        partial(query_edits.reduce_lock_strength, tables=tables),
    )


def create_on_conflict_step(table: Relation, key: Sequence[str], updates: bool) -> RepairStep:
    action = "updated instead" if updates else "as good as the new one"
    return _create_query_step(
        f"insert into {table.name} with ON CONFLICT DO {'UPDATE' if updates else 'NOTHING'}",
        f"a conflicting row of {table.name} is {action}, that no caller needs to know which "
        "insert came first, and that every writer inserts in this way",
        partial(query_edits.add_on_conflict, table=table, key=key, updates=updates),
    )._replace(suppresses_conflicts=True)


def create_unique_step(table: Relation, key: Sequence[str]) -> RepairStep:
    columns = format_columns(key)
    name = format_identifier(table.name)
    schema = "" if table.schema == "public" else f"{format_identifier(table.schema)}."
    return RepairStep(
        f"add a unique constraint on {table.name} ({columns})",
        f"no two rows of {table.name} may ever have the same ({columns}), that none have today, "
        "and that a row does not stand for an effect outside the database",
        setup_statement=f"ALTER TABLE {schema}{name} ADD UNIQUE ({columns})",
    )


def _create_query_step(title: str, assumption: str, edit_query: QueryEdit) -> RepairStep:
    return RepairStep(
        title,
        assumption,
        partial(query_edits.rewrite_script_queries, edit_query=edit_query),
        partial(query_edits.rewrite_routine_queries, edit_query=edit_query),
    )
