"""Where a generated value is stored, and whether the schema itself observes it there."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.definitions import Relation
from writeskew.explore.dependence.profile import (
    CLOCK,
    RANDOM,
    TRANSACTION_CLOCK,
    GeneratedValue,
    StatementProfile,
)
from writeskew.explore.dependence.profile_builder import ColumnKey, ProfileBuilder
from writeskew.sql.query_analysis import CASE_CONDITION, QUERY_RESULT, FunctionCall
from writeskew.sql.query_analyzer import find_column_names
from writeskew.sql.routine_body import RETURN_VALUE
from writeskew.sql.routine_summary import RoutineSummary

_NULL_TEST = re.compile(r"\(\w+ IS (NOT )?NULL\)")
"""As the server prints it. Every generated value gives the same result."""
_TESTS_ARGUMENTS = frozenset((CASE_CONDITION, "tsrange", "tstzrange", "daterange"))
"""These branch on a value or fail for some, so it matters even if nothing reads their result."""


class Assignment(NamedTuple):
    """A routine's statement that gives the value of its expression to `target`."""

    routine_oid: int
    routine: RoutineSummary
    target: tuple[str, ...]


def find_destinations(
    catalog: Catalog, call: FunctionCall, default_column: ColumnKey | None
) -> list[ColumnKey]:
    """Return the columns that get the result of `call`, or [] if anything else may use it."""
    if _is_used_in_expression(catalog, call):
        return []
    if default_column or call.stored_in is None:
        return [default_column] if default_column else []
    reference, column = call.stored_in
    relations = catalog.find_relations(reference.name, reference.schema)
    if reference.inserted_columns is None and column.isdigit():
        return [(each, name) for each in relations for name in [*each.columns][int(column) :][:1]]
    return [(each, column) for each in relations]


def add_random_value(
    builder: ProfileBuilder,
    call: FunctionCall,
    default_column: ColumnKey | None,
    assignment: Assignment | None,
) -> None:
    """Add the random result of `call`, which may reach its columns through `assignment`."""
    if "pg_sleep" in call.enclosing_names:
        return  # The length of a sleep decides nothing.
    catalog, columns = builder.catalog, find_destinations(builder.catalog, call, default_column)
    if assignment and call.stored_in is QUERY_RESULT and not _is_used_in_expression(catalog, call):
        oid, routine, target = assignment
        match target:
            case _ if target == RETURN_VALUE:
                builder.random_routines.add(oid)
                return
            case ("new", name):
                columns = [
                    (relation, name)
                    for relation in catalog.relations.values()
                    if any(trigger.routine_oid == oid for trigger in relation.triggers)
                ]
            case (name,) if name in routine.local_names:
                _add_random_variable(builder, assignment, name)
                return
    add_sources(builder.part, [RANDOM], columns)


def add_sources(
    part: StatementProfile, sources: Iterable[Hashable], columns: Sequence[ColumnKey]
) -> None:
    for source in sources:
        if not columns:
            part.sources.add(source)
        for relation, column in columns:
            add_stored_value(part, relation, column, source)


def add_stored_value(
    part: StatementProfile, relation: Relation, column: str, source: Hashable
) -> None:
    """Add that `part` writes a value from `source` to `column`."""
    part.generated_values.add(GeneratedValue(relation.oid, column, source))
    is_time = source in (CLOCK, TRANSACTION_CLOCK)
    if _is_tested(relation, column) or (is_time and _is_in_colliding_key(relation, column)):
        part.sources.add(source)


def _add_random_variable(builder: ProfileBuilder, assignment: Assignment, name: str) -> None:
    if (key := (RANDOM, assignment.routine_oid, name)) not in builder.visited:
        builder.visited.add(key)
        for statement, calls in assignment.routine.iter_uses(name):
            for call in calls:
                add_random_value(builder, call, None, assignment._replace(target=statement.target))


def _is_used_in_expression(catalog: Catalog, call: FunctionCall) -> bool:
    """Return whether the result of `call` can matter even if nothing reads the enclosing value."""
    names = {*call.enclosing_names}
    routines = (each for name in names for each in catalog.find_routines(name))
    return (
        any(routine.volatility == "v" for routine in routines)
        or any(map(catalog.returns_set, names))
        or not names.isdisjoint(_TESTS_ARGUMENTS)
        or (call.name == "nextval" and "mod" in names)  # The remainders collide.
    )


def _is_tested(relation: Relation, column: str) -> bool:
    """Return whether a foreign key, a trigger's WHEN or an index's WHERE uses `column`."""
    predicates = (_NULL_TEST.sub("true", key.predicate or "") for key in relation.unique_keys)
    return (
        any(column in key.child_columns for key in relation.foreign_keys)
        or any(column in trigger.condition_columns for trigger in relation.triggers)
        or any(column in find_column_names(predicate) for predicate in predicates)
    )


def _is_in_colliding_key(relation: Relation, column: str) -> bool:
    """Return whether the time in `column`, such as a date, can make two rows collide in a key."""
    return any(
        column in key.indexed_columns
        and relation.fresh_columns.isdisjoint(key.columns)
        and not (column in relation.columns and relation.columns[column].type == "uuid")
        for key in relation.unique_keys
    )
