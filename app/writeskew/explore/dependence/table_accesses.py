"""Adds a table reference to a profile, with its defaults, constraints, triggers and cascades."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

from writeskew.explore.dependence.built_ins import INSTRUMENTATION_OBSERVERS, STATIC_CATALOGS
from writeskew.explore.dependence.definitions import ForeignKey, Relation, RoutineInfo
from writeskew.explore.dependence.profile import ROW_ORDER, Feature, GeneratedValue
from writeskew.explore.dependence.profile_builder import Parameters, ProfileBuilder
from writeskew.explore.dependence.row_filters import has_unique_key, resolve_rows
from writeskew.explore.dependence.rows import ADVISORY_LOCKS, Lock, RowSet
from writeskew.explore.dependence.stored_values import add_stored_value
from writeskew.explore.dependence.table_locks import TableOperation
from writeskew.sql.parse_tree import Node, iter_fields
from writeskew.sql.query_analysis import (
    LockMode,
    Operation,
    QueryAnalysis,
    TableReference,
)
from writeskew.sql.query_analyzer import analyze_query
from writeskew.sql.routine_summary import summarize_routine

_LOCK_FOREIGN_KEY_TABLES = ("AT_DropConstraint", "AT_AlterColumnType", "DROP_CASCADE")
_INCLUDING_CONSTRAINTS = 4
"""A bit of a TableLikeClause's options."""
_FOREIGN_KEY_CHECKS = "ar"
"""The actions NO ACTION and RESTRICT. The others change the referencing rows."""


def add_reference(
    builder: ProfileBuilder,
    reference: TableReference,
    analysis: QueryAnalysis,
    parameters: Parameters,
) -> None:
    """Add `reference`, which is one of the tables of `analysis`."""
    relations = builder.catalog.find_relations(reference.name, reference.schema)
    for relation in relations:
        added = _narrow_reference(builder, relation, reference, analysis)
        _add_table(builder, relation, added, parameters)
        if reference.name != relation.name or "tableoid" in analysis.column_names:
            builder.observe_columns([relation], {"*"})  # A generated value may pick the partition.
        sort_columns = added.sort_columns
        if sort_columns is None or relation.kind == "S":
            continue
        if not has_unique_key(relation, reference, analysis, sort_columns):
            builder.profile.observed_columns.add((relation.oid, ROW_ORDER))
            if reference.has_unordered_limit:
                builder.add_features(Feature.HAS_UNORDERED_LIMIT)
    if relations or reference.name in analysis.cte_names | builder.catalog.transition_tables:
        return
    is_static = reference.name in STATIC_CATALOGS or reference.schema == "information_schema"
    if not is_static or reference.operation is not Operation.SELECT:
        builder.add_features(Feature.OPAQUE)
        if reference.name.startswith("pg_"):
            builder.add_features(Feature.OBSERVES_EXECUTION_ORDER)
            builder.profile.instrumentation_observers |= {
                reference.name
            } & INSTRUMENTATION_OBSERVERS
        if reference.name == "pg_locks":  # It shows even a lock that is held for an instant.
            builder.profile.probed_resources.add(ADVISORY_LOCKS)


def _narrow_reference(
    builder: ProfileBuilder, relation: Relation, reference: TableReference, analysis: QueryAnalysis
) -> TableReference:
    """Return `reference` with what the catalog tells of its LIMIT and its `key_source`."""
    # A correlated subquery runs for each outer row, so its LIMIT does not bound its locks.
    if reference.limit and _may_be_correlated(builder, relation, reference, analysis):
        return replace(reference, limit=None)
    if not reference.key_source:
        return reference
    column, source = reference.key_source
    if (
        (source.name, source.schema) != (reference.name, reference.schema)
        or (source.lock_mode or 0) < LockMode.NO_KEY_UPDATE
        or not any(key.is_total and key.columns == (column,) for key in relation.unique_keys)
        or _may_be_correlated(builder, relation, source, analysis)
    ):
        return reference
    # It writes only rows that the SELECT has chosen and locked.
    own = {name: values for name, values in reference.conditions.items() if name != column}
    sort_columns = None if source.limit == "1" else reference.sort_columns
    return replace(reference, conditions=source.conditions | own, sort_columns=sort_columns)


def _may_be_correlated(
    builder: ProfileBuilder, relation: Relation, reference: TableReference, analysis: QueryAnalysis
) -> bool:
    outer_names = reference.referenced_names - {*relation.columns, "*"}
    if analysis.has_derived_rows or analysis.cte_names or any("." in each for each in outer_names):
        return bool(outer_names)
    # Any other name is a routine's variable.
    return any(
        not outer_names.isdisjoint({*other.columns, *analysis.aliases})
        for table in analysis.tables
        for other in builder.catalog.find_relations(table.name, table.schema)
    )


def add_lock_group(
    builder: ProfileBuilder,
    references: Sequence[TableReference],
    analysis: QueryAnalysis,
    parameters: Parameters,
) -> None:
    """Add the order in which one step locks `references`: their rows, or else the whole tables."""
    locks = [
        Lock((relation.oid,), LockMode.UPDATE, {})
        if reference.lock_mode is None
        else Lock(relation.oid, reference.lock_mode, resolve_rows(relation, reference, parameters))
        for reference in references
        for relation in builder.catalog.find_relations(reference.name, reference.schema)
        if not reference.skips_locked_rows
    ]
    pairs = [*combinations(locks, 2)] if len(references) > 1 else []
    builder.lock_pairs += pairs
    # A variable or a function may reverse the order of a self-join, but not that of an OFFSET.
    may_vary = builder.part is not builder.profile or bool(analysis.calls)
    if may_vary and len({*map(id, references)}) > 1:
        builder.has_self_join |= any(first.conflicts_with(second) for first, second in pairs)


def add_table_locks(builder: ProfileBuilder, root: Node) -> None:
    """Add the tables that `root`, a LOCK or a DDL statement, may close to other sessions."""
    if root.type not in ("LockStmt", "TruncateStmt", "AlterTableStmt", "DropStmt"):
        return
    fields = [*iter_fields(root.fields)]
    name_key = "sval" if root.type == "DropStmt" else "relname"
    names = (value for key, value in fields if key == name_key)
    tables = [table for name in names for table in builder.catalog.find_relations(name, None)]
    oids = {table.oid for table in tables}
    if root.type == "DropStmt" or any(value in _LOCK_FOREIGN_KEY_TABLES for _, value in fields):
        keys = [key for table in tables for key in (*table.foreign_keys, *table.referenced_by)]
        oids.update(oid for key in keys for oid in (key.child, key.parent))
    builder.exclusive_groups[builder.part] = frozenset(oids)


def copies_hooks(builder: ProfileBuilder, root: Node) -> bool:
    """Return whether `root` makes a partitioned table LIKE a plain one, with its constraints."""
    elements = root.fields.get("tableElts", ()) if "partspec" in root.fields else ()
    return any(
        table.kind == "r"
        for element in elements
        if (like := element.get("TableLikeClause", {})).get("options", 0) & _INCLUDING_CONSTRAINTS
        for table in builder.catalog.find_relations(like["relation"]["relname"], None)
    )


def _add_table(
    builder: ProfileBuilder,
    relation: Relation,
    reference: TableReference,
    parameters: Parameters = (),
) -> None:
    part, is_write = builder.part, reference.operation is not Operation.SELECT
    builder.relations.add(relation)
    for expression in relation.expressions:
        _add_expression(builder, relation, expression)
        if has_multi_row_lock(expression):
            builder.profile.uninstrumented_routines.add(f"the locking SELECT of {relation.name}")
    if relation.kind == "S":
        part.sources.add(relation.oid)
        return
    reports_locks = relation.kind != "v" and relation.member_oids.isdisjoint(builder.uninstrumented)
    if is_write and relation.kind in "v?":
        builder.add_unknown_sql()
    elif relation.kind == "?" or (reference.takes_locks and not reports_locks):
        builder.add_features(Feature.OPAQUE)
    access = TableOperation(relation, reference, resolve_rows(relation, reference, parameters))
    part.add_access(access)
    if reference.skips_locked_rows:
        builder.profile.probed_resources.add(relation.oid)
    if is_write:
        _add_write(builder, access)


def _add_expression(builder: ProfileBuilder, relation: Relation, sql: str) -> None:
    """Add the query `sql`, which can read the columns of `relation` without naming it."""
    builder.add_query(sql)
    names = (analyze_query(sql) or QueryAnalysis()).column_names
    builder.observe_columns([relation], {"*"} if relation.name in names else names)


def has_multi_row_lock(sql: str) -> bool:
    tables = (analyze_query(sql) or QueryAnalysis()).tables
    return [table.limit for table in tables if table.lock_mode is not None] not in ([], ["1"])


def _add_write(builder: ProfileBuilder, write: TableOperation) -> None:
    relation, reference = write.relation, write.reference
    if reference.operation is not Operation.DELETE:
        builder.part.generated_values.add(GeneratedValue(relation.oid, ROW_ORDER, (relation.oid,)))
        _add_defaults(builder, relation, reference)
        if reference.has_on_conflict and reference.assigned_columns:
            _observe_arbiter(builder, relation, reference.conflict_columns)
        for check in relation.checks:
            _add_expression(builder, relation, check)
        for key in relation.foreign_keys:  # A given value may or may not match a generated key.
            if reference.operation is Operation.INSERT or any(
                column in write.assigned_columns for column in key.child_columns
            ):
                builder.observe_columns([builder.catalog.relations[key.parent]], key.parent_columns)
    if relation.has_deferrable_constraint:
        builder.add_features(Feature.HAS_DEFERRED_CHECK)
    _add_triggers(builder, write)
    is_delete = reference.operation is Operation.DELETE
    for key in relation.referenced_by:
        if is_delete or any(column in write.assigned_columns for column in key.parent_columns):
            _add_referential_action(builder, key, write.rows, is_delete=is_delete)


def _observe_arbiter(
    builder: ProfileBuilder, relation: Relation, columns: frozenset[str] | None
) -> None:
    """DO UPDATE expects a collision, even of random values. ON CONSTRAINT has no `columns`."""
    for key in relation.unique_keys:
        is_arbiter = not columns or columns >= set(key.columns)
        if is_arbiter and relation.fresh_columns.isdisjoint(key.columns):
            builder.observe_columns([relation], key.columns)


def _add_triggers(builder: ProfileBuilder, write: TableOperation) -> None:
    for trigger in write.relation.triggers:
        if not any(map(trigger.fires_on, write.trigger_events)):
            continue
        builder.trigger_relations.add(write.relation)
        if trigger.is_deferrable:
            builder.add_features(Feature.HAS_DEFERRED_TRIGGER)
        if trigger.definition:
            builder.add_query(trigger.definition)
        if routine := builder.catalog.routines.get(trigger.routine_oid):
            builder.add_routine(routine)
            # No pause reports the new snapshot that it gets from a commit or a foreign key.
            has_own_snapshot = trigger.is_deferrable or write.reference.is_referential
            if has_own_snapshot and _has_unpaused_reads(routine):
                builder.add_features(Feature.OPAQUE)


def _has_unpaused_reads(info: RoutineInfo) -> bool:
    routine = info.volatility != "v" and info.definition and summarize_routine(info.definition)
    return any(each.can_access_database for each in routine.body.statements) if routine else False


def _add_referential_action(
    builder: ProfileBuilder, key: ForeignKey, parents: RowSet, *, is_delete: bool
) -> None:
    pairs = zip(key.parent_columns, key.child_columns, strict=True)
    conditions = {child: sorted(parents[parent]) for parent, child in pairs if parents.get(parent)}
    if (signature := (id(key), is_delete, repr(conditions))) in builder.visited:
        return
    builder.visited.add(signature)
    child = builder.catalog.relations[key.child]
    reference = TableReference(
        child.name, child.schema, conditions={**conditions}, is_referential=True
    )
    action = key.on_delete if is_delete else key.on_update
    if action in _FOREIGN_KEY_CHECKS:
        reference.lock_mode = LockMode.KEY_SHARE
    elif action == "c" and is_delete:
        reference.operation = Operation.DELETE
    else:
        reference.operation, reference.assigned_columns = Operation.UPDATE, key.child_columns
        reference.has_default = action == "d"
    _add_table(builder, child, reference)


def _add_defaults(builder: ProfileBuilder, relation: Relation, reference: TableReference) -> None:
    given: Collection[str] = relation.columns
    if reference.operation is Operation.INSERT:
        positional = [*relation.columns][: len(reference.conditions)]
        given = positional if reference.inserted_columns is None else reference.inserted_columns
        # An explicit key may collide with a generated one.
        builder.profile.observed_columns.update(
            (relation.oid, name)
            for name, column in relation.columns.items()
            if name in given and column.is_fresh and not reference.has_default
        )
    for name, column in relation.columns.items():
        if name in given and not reference.has_default:
            continue
        if name in relation.colliding_sequences:  # The order of the draws decides which one fails.
            builder.part.sources.add(relation.colliding_sequences[name])
        if column.sequence:
            add_stored_value(builder.part, relation, name, column.sequence)
        elif column.default:
            builder.add_query(column.default, column=(relation, name))
