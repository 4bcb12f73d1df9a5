"""Narrows a routine's statement to the rows that the reported values of its variables select."""

from dataclasses import replace
from functools import lru_cache

from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.profile import StatementProfile
from writeskew.explore.dependence.row_filters import find_key_lock, resolve_rows
from writeskew.explore.instrumentation.notices import VariableValue
from writeskew.sql.query_analysis import QueryAnalysis, Variables
from writeskew.sql.query_analyzer import analyze_query
from writeskew.sql.routine_body import RoutineStatement
from writeskew.sql.routine_summary import RoutineSummary


def resolve_variables(
    catalog: Catalog, routine: RoutineSummary, statement: RoutineStatement
) -> Variables:
    """Return the names in `statement` that are no columns."""
    body = routine.body
    shadowing = routine.variable_names if any(body.variable_preferences) else frozenset()
    if body.always_prefers_variables or not statement.variables:
        return Variables(statement.variables, shadowing)
    names = _find_column_names(catalog, analyze_query(statement.queries[0]) or QueryAnalysis())
    return Variables(
        tuple(
            ()
            if len(path) == 1 and isinstance(path[0], str) and (names is None or path[0] in names)
            else path
            for path in statement.variables
        ),
        shadowing,
    )


@lru_cache(maxsize=4096)
def bind_variables(
    part: StatementProfile, values: tuple[VariableValue | None, ...]
) -> StatementProfile:
    """Return the profile of one run of `part`, whose pause has reported `values`."""
    if not (part.variable_query and any(values)):
        return part
    bound = replace(part, accesses=[], reads=[], operations=[])
    for each in part.accesses:
        access = replace(each, rows=resolve_rows(each.relation, each.reference, (), values))
        bound.add_access(access)
        if each is part.single_row_target:
            bound.single_row_target = access
            bound.key_lock = find_key_lock(access, part.variable_query)
    return bound


def _find_column_names(catalog: Catalog, analysis: QueryAnalysis) -> set[str] | None:
    """Return the unqualified names that may refer to its tables, or None if any may."""
    tables = [catalog.find_relations(table.name, table.schema) for table in analysis.tables]
    if analysis.has_derived_rows or analysis.cte_names or not all(tables):
        return None
    return analysis.aliases.union(*(each.columns for relations in tables for each in relations))
