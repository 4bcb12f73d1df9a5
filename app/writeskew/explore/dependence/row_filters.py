"""Which rows of a relation a table reference can touch, and whether that is at most one."""

from collections.abc import Collection, Sequence

from writeskew.explore.dependence.definitions import Relation
from writeskew.explore.dependence.profile_builder import Parameters
from writeskew.explore.dependence.rows import FRESH, Lock, RowSet
from writeskew.explore.dependence.table_locks import TableOperation
from writeskew.explore.instrumentation.notices import VariableValue
from writeskew.sql.query_analysis import (
    LockMode,
    Operation,
    Parameter,
    QueryAnalysis,
    RoutineVariable,
    TableReference,
    Value,
    Variable,
)


def resolve_value(value: Value, parameters: Parameters) -> str | None:
    if isinstance(value, Parameter):
        return parameters[value.number - 1] if 0 < value.number <= len(parameters) else None
    return None if isinstance(value, Variable | RoutineVariable) else value


def resolve_rows(
    relation: Relation,
    reference: TableReference,
    parameters: Parameters,
    variables: Sequence[VariableValue | None] = (),
) -> RowSet:
    """Return the rows that `reference` selects or inserts."""
    conditions, inserted_columns = reference.conditions, reference.inserted_columns
    is_insert = reference.operation is Operation.INSERT
    if is_insert and inserted_columns is None:
        conditions = dict(zip(relation.columns, conditions.values(), strict=False))
    rows: dict[str, frozenset[str]] = {}
    for column, values in conditions.items():
        texts = [
            _get_variable_text(variables[value.number], relation, column)
            if variables and isinstance(value, RoutineVariable)
            else resolve_value(value, parameters)
            for value in values
        ]
        keys = [text if text is None else relation.normalize_value(column, text) for text in texts]
        if None not in keys:
            rows[column] = frozenset(map(str, keys))
    if is_insert and inserted_columns is not None and "*" not in reference.assigned_columns:
        for name, definition in relation.columns.items():
            if definition.is_fresh and name not in (
                *inserted_columns,
                *relation.colliding_sequences,
            ):
                rows[name] = FRESH
    overwritten = relation.trigger_assigned_columns if is_insert else ()
    return {column: values for column, values in rows.items() if column not in overwritten}


def _get_variable_text(value: VariableValue | None, relation: Relation, column: str) -> str | None:
    """Return None unless `value` has the type of `column`, since a cast may change its text."""
    definition = relation.columns.get(column)
    return value.text if value and definition and value.type == definition.type else None


def is_single_row(operation: TableOperation, analysis: QueryAnalysis) -> bool:
    """Return whether `operation` is on the statement's only table, and on at most one row."""
    relation, reference = operation.relation, operation.reference
    if len(analysis.tables) != 1 or reference is not analysis.tables[0]:
        return False
    if reference.operation is not Operation.INSERT:
        return has_unique_key(relation, reference, analysis)
    # The pause before the row reports its values, which decide whether those keys collide.
    return reference.inserted_row_count == 1 and all(
        key.is_total and operation.rows.keys() >= set(key.columns)
        for key in operation.non_arbiter_keys
    )


def find_key_lock(target: TableOperation, analysis: QueryAnalysis) -> Lock | None:
    """Return the row lock of the single-row `target`, if equalities alone decide on that row."""
    relation, reference = target.relation, target.reference
    keys = (column for key in relation.unique_keys for column in key.indexed_columns)
    is_plain_table = relation.member_oids <= {relation.oid} and not relation.expressions
    if (
        reference.operation not in (Operation.SELECT, Operation.UPDATE)
        or not is_plain_table
        or analysis.has_derived_rows
        or analysis.cte_names
        or reference.conjunct_count != sum(len(values) == 1 for values in target.rows.values())
        or any(column in target.assigned_columns for column in keys)
    ):
        return None
    mode = LockMode.NO_KEY_UPDATE if reference.lock_mode is None else reference.lock_mode
    return Lock(relation.oid, mode, target.rows)


def has_unique_key(
    relation: Relation,
    reference: TableReference,
    analysis: QueryAnalysis,
    sort_columns: Collection[str] = (),
) -> bool:
    """Return whether the columns that `reference` fixes and `sort_columns` hold a unique key."""
    columns = {
        column
        for column, (value, *others) in reference.conditions.items()
        if not others
        and not (
            isinstance(value, Variable)
            and (value.name in relation.columns or analysis.has_derived_rows)
        )
    }
    # Any number of rows may have a NULL.
    columns.update(
        name
        for name in sort_columns
        if name in relation.columns and not relation.columns[name].is_nullable
    )
    return any(key.is_total and columns >= set(key.columns) for key in relation.unique_keys)
