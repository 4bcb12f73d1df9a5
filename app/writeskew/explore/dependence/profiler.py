"""Builds a statement's profile, by resolving the names in its parse tree against the catalog."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from writeskew.explore.dependence.built_ins import SYSTEM_COLUMNS, classify_function
from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.definitions import RoutineInfo
from writeskew.explore.dependence.function_calls import add_behavior, add_call
from writeskew.explore.dependence.profile import (
    RANDOM,
    TRANSACTION_CLOCK,
    Feature,
    StatementProfile,
)
from writeskew.explore.dependence.profile_builder import (
    UNKNOWN_FEATURES,
    ColumnKey,
    Parameters,
    ProfileBuilder,
)
from writeskew.explore.dependence.row_filters import find_key_lock, is_single_row
from writeskew.explore.dependence.stored_values import Assignment
from writeskew.explore.dependence.table_accesses import (
    add_lock_group,
    add_reference,
    add_table_locks,
    copies_hooks,
    has_multi_row_lock,
)
from writeskew.explore.dependence.value_probe import read_maximum
from writeskew.explore.dependence.variable_binding import resolve_variables
from writeskew.sql.intervals import ClockScope
from writeskew.sql.parse_tree import Node, iter_fields, parse_statement
from writeskew.sql.query_analysis import NO_VARIABLES, FunctionCall, QueryAnalysis, Variables
from writeskew.sql.query_analyzer import analyze_query
from writeskew.sql.routine_body import RoutineStatement
from writeskew.sql.routine_summary import RoutineSummary, summarize_routine
from writeskew.sql.statement_kind import StatementKind, classify_statement, requires_snapshot
from writeskew.sql.unshifted_clock import iter_unshifted_readings

_LOCK_VIEWS = ("pg_locks", "pg_stat_activity")
_CURSOR_WITH_HOLD = 0x20
"""A bit of a DeclareCursorStmt's options."""


class Profiler(ProfileBuilder):
    """Profiles the statement `sql`. If `is_catalog_stale`, a session may redefine what it uses."""

    def __init__(
        self,
        catalog: Catalog,
        uninstrumented: Collection[int],
        sql: str,
        parameters: Parameters,
        *,
        is_catalog_stale: bool = False,
    ) -> None:
        super().__init__(catalog, uninstrumented, classify_statement(sql))
        self._visited_routines: set[int] = set()
        self._trigger_column_names: set[str] = set()
        self._scope = ClockScope(parameters, self._read_column)
        self._may_call_implicitly = False
        self._add_statement(sql, parameters)
        profile = self.profile
        profile.requires_snapshot = requires_snapshot(sql)
        has_query = profile.kind is StatementKind.QUERY or profile.cursor_name
        if is_catalog_stale and has_query:
            self.add_unknown_sql()
        if has_query and (profile.has_accesses or self._may_call_implicitly):
            for routine in catalog.implicit_routines:
                self.add_routine(routine)
            del profile.has_accesses  # The cached value predates these routines.
        parents = (key.parent for each in self.relations for key in each.foreign_keys)
        profile.relation_oids = {each.oid for each in self.relations}.union(
            parents if any(part.operations for part in profile.iter_parts()) else ()
        )
        self.observe_columns(self.trigger_relations, self._trigger_column_names)
        profile.uninstrumented_routines.update(
            f"the writes to {each.relation.name}"
            for part in profile.iter_parts()
            for each in part.operations
            if each.reference.lock_mode is None
            and each is not part.single_row_target
            and not each.relation.member_oids.isdisjoint(uninstrumented)
        )

    def add_query(
        self,
        sql: str,
        parameters: Parameters = (),
        column: ColumnKey | None = None,
        variables: Variables = NO_VARIABLES,
        assignment: Assignment | None = None,
    ) -> None:
        key = sql, column, variables, assignment and (assignment.routine_oid, assignment.target)
        if key in self.visited:
            return
        self.visited.add(key)
        analysis = analyze_query(sql, variables)
        if analysis is None:
            self.add_unknown_sql()
            return
        part = self.part
        is_first, lock_count = not (part.reads or part.operations), len(part.advisory_locks)
        self._add_column_names(analysis)
        self.profile.unshifted_readings.update(iter_unshifted_readings(sql))
        self._may_call_implicitly |= not analysis.tables and (
            analysis.has_operator_or_cast or any(map(self._is_routine_call, analysis.calls))
        )
        for reference in analysis.tables:
            add_reference(self, reference, analysis, parameters)
        for group in analysis.lock_groups:
            add_lock_group(self, group, analysis, parameters)
        for call in (*analysis.calls, *self._iter_field_calls(analysis)):
            add_call(self, call, parameters, column, assignment)
        if analysis.has_operator_or_cast:
            self.profile.clock_intervals += self._scope.find_intervals(sql)
        returns_set = any(self.catalog.returns_set(call.name) for call in analysis.calls)
        if returns_set or analysis.has_derived_rows or analysis.cte_names:
            # One call may lock several keys.
            part.advisory_locks += [
                lock for lock in part.advisory_locks[lock_count:] if not lock.rows
            ]
        if part.reads or part.operations:
            target = part.operations[0] if part.operations and is_first else None
            is_repeated = returns_set and target and target.reference.inserted_row_count
            is_single = target and not is_repeated and is_single_row(target, analysis)
            target = part.single_row_target = target if is_single else None
            part.key_lock = find_key_lock(target, analysis) if target else None
        if variables.reported:
            part.variable_query = analysis
        names = [call.name for call in analysis.calls] if column is None else []
        has_rows = returns_set or analysis.has_derived_rows or analysis.tables
        may_repeat = bool(has_rows and not part.single_row_target)
        part.divides_at_sequence |= "setval" in names or names.count("nextval") > (not may_repeat)

    def add_routine(self, info: RoutineInfo, call: FunctionCall | None = None) -> None:
        if info.language in ("c", "internal"):
            add_behavior(self, classify_function(info.name, info.volatility), info.name)
            return
        routine = summarize_routine(info.definition) if info.definition else None
        is_volatile = info.volatility == "v"
        if is_volatile and (routine is None or info.oid in self.uninstrumented):
            if routine is None or routine.needs_instrumentation:
                self.profile.uninstrumented_routines.add(info.name)
            self.add_unknown_sql()
        if routine is None:
            self.add_features(Feature.NONE if info.volatility == "i" else UNKNOWN_FEATURES)
            return
        if info.parameter_defaults:
            self.add_query(info.parameter_defaults)
        self._add_routine_features(info, routine)
        with self._enter_scope(routine, call):
            if call and info.oid in {*self._visited_routines, *self.visited}:  # Other arguments.
                for query in (q for each in routine.body.statements for q in each.queries):
                    self.profile.clock_intervals += self._scope.find_intervals(query)
            if is_volatile and not routine.body.is_inlinable:
                self._add_parts(info.oid, routine)
            elif info.oid not in self.visited:  # Without pauses, it is part of its caller.
                self.visited.add(info.oid)
                lock_count = len(self.part.advisory_locks)
                for statement in routine.body.statements:
                    self._add_routine_statement(info.oid, routine, statement._replace(variables=()))
                # A loop, or a second call, may lock further keys.
                self.part.advisory_locks += self.part.advisory_locks[lock_count:]
        if not call and info.oid in self.random_routines:
            self.part.sources.add(RANDOM)

    def _add_column_names(self, analysis: QueryAnalysis) -> None:
        names = analysis.column_names | {"*" for _ in self._iter_field_calls(analysis)}
        self._trigger_column_names |= analysis.trigger_column_names
        for table in analysis.tables:
            self.observe_columns(self.catalog.find_relations(table.name, table.schema), names)
            if table.name in self.catalog.transition_tables:
                self._trigger_column_names |= names
        if not SYSTEM_COLUMNS.isdisjoint(names | analysis.trigger_column_names):
            self.add_features(Feature.OBSERVES_EXECUTION_ORDER)

    def _add_statement(
        self,
        sql: str,
        parameters: Parameters = (),
        variables: Variables = NO_VARIABLES,
        assignment: Assignment | None = None,
    ) -> None:
        kind, root = classify_statement(sql), parse_statement(sql)
        is_top_level = self.part is self.profile
        if root is None:
            self.add_unknown_sql()
        elif kind is StatementKind.DEFINITION:
            self._add_definition(root, sql)
        elif root.type == "ConstraintsSetStmt" and is_top_level:
            self.add_features(Feature.CHECKS_CONSTRAINTS)
        elif root.type == "DeclareCursorStmt" and is_top_level:
            self._add_cursor(root, sql, parameters)
        elif kind is StatementKind.UTILITY:
            self._add_utility(root, sql, parameters)
        elif root.type == "DoStmt":
            self.add_routine(RoutineInfo(0, "DO block", "plpgsql", "v", (), sql))
            self.profile.uninstrumented_routines |= set() if is_top_level else {"a nested DO block"}
        elif kind is StatementKind.QUERY:
            self.add_query(sql, parameters, variables=variables, assignment=assignment)
        elif kind is StatementKind.SETTING and not is_top_level:
            self.add_setting(root.fields.get("name"))
        elif kind in (StatementKind.SETTING, StatementKind.DISCARD_ALL):
            self.add_timeouts(root.fields.get("name"))

    def _add_definition(self, root: Node, sql: str) -> None:
        self.add_features(UNKNOWN_FEATURES | Feature.CHANGES_SCHEMA)
        add_table_locks(self, root)
        if root.type == "RefreshMatViewStmt":
            self.add_features(Feature.LOCKS_AFTER_SNAPSHOT)
        if copies_hooks(self, root):
            self.profile.instrumentation_observers.add(
                "a partitioned table LIKE a plain one, without EXCLUDING CONSTRAINTS"
            )
        fields = [*iter_fields(root.fields)]
        if any(key == "relname" and value in _LOCK_VIEWS for key, value in fields):
            self.profile.instrumentation_observers.add("the server's locks in a definition")
        is_temporary = ("relpersistence", "t") in fields and root.type != "ViewStmt"
        if not (is_temporary or root.fields.get("removeType") == "OBJECT_TABLE"):
            self.add_features(Feature.REDEFINES_OBJECTS)
        if root.type == "CreateFunctionStmt":
            name = root.fields["funcname"][-1]["String"]["sval"]
            self.add_routine(RoutineInfo(0, name, "plpgsql", "v", (), sql))
            self.profile.uninstrumented_routines |= set() if self.part is self.profile else {name}
        elif has_multi_row_lock(sql):
            self.profile.uninstrumented_routines.add("a locking SELECT in a definition")

    def _add_utility(self, root: Node, sql: str, parameters: Parameters) -> None:
        if root.type == "LockStmt" and self.part is self.profile:
            self.add_features(Feature.LOCKS_TABLES)
        elif root.type in ("LockStmt", "ConstraintsSetStmt"):
            self.add_features(Feature.OPAQUE)
        else:
            self.add_unknown_sql()
        self.add_query(sql, parameters)
        add_table_locks(self, root)

    def _add_cursor(self, root: Node, sql: str, parameters: Parameters) -> None:
        self.add_query(sql, parameters)
        profile = self.profile
        profile.cursor_name = root.fields["portalname"]
        is_held = root.fields["options"] & _CURSOR_WITH_HOLD  # Its commit stores the rows.
        self.add_features(Feature.USES_SESSION_STATE if is_held else Feature.NONE)
        has_side_effects = profile.advisory_locks or profile.sources - {TRANSACTION_CLOCK}
        if has_side_effects or profile.routine_statements or (is_held and profile.operations):
            self.add_unknown_sql()

    def _add_routine_features(self, info: RoutineInfo, routine: RoutineSummary) -> None:
        self.profile.handled_conditions |= routine.body.handled_conditions
        self._trigger_column_names |= {"*"} if routine.body.has_alias else set()
        self.add_features(Feature.OPENS_CURSOR if routine.body.opens_cursor else Feature.NONE)
        if any(setting.startswith("lock_timeout=") for setting in info.settings):
            self.add_features(Feature.SETS_LOCK_TIMEOUT)

    def _add_parts(self, oid: int, routine: RoutineSummary) -> None:
        """Add each statement of `routine` as a part of its own."""
        caller, visited = self.part, self.visited
        if oid in self._visited_routines:
            caller.calls_routine = True
            return
        self._visited_routines.add(oid)
        for index, statement in enumerate(routine.body.statements):
            self.part, self.visited = StatementProfile(StatementKind.QUERY), set()
            self.profile.routine_statements[oid, index] = self.part
            self.profile.routine_lines[oid, index] = statement.line
            self._add_routine_statement(oid, routine, statement)
            self._add_stable_implicit_routines(statement)
            is_opaque = Feature.OPAQUE in self.profile.features
            caller.calls_routine |= self.part.has_accesses or self.part.calls_routine or is_opaque
        self.part, self.visited = caller, visited

    def _add_stable_implicit_routines(self, statement: RoutineStatement) -> None:
        """Add those that may read under the snapshot of `statement`, which then needs a pause."""
        for info in self.catalog.implicit_routines if statement.queries else ():
            if info.volatility == "s":
                self.add_routine(info)
                if self.part.reads and not statement.can_access_database:
                    self.profile.uninstrumented_routines.add(
                        f"the expressions that may call {info.name} through an operator or a type"
                    )

    def _add_routine_statement(
        self, oid: int, routine: RoutineSummary, statement: RoutineStatement
    ) -> None:
        if statement.ends_transaction:
            self.add_features(Feature.ENDS_TRANSACTION)
            self.part.ends_transaction = True
        if statement.is_dynamic:
            self.add_unknown_sql()
        self.part.has_several_snapshots |= len(statement.queries) > 1
        variables = resolve_variables(self.catalog, routine, statement)
        for query in (*statement.queries, *routine.command_templates * statement.is_dynamic):
            assignment = Assignment(oid, routine, statement.target) if statement.target else None
            self._add_statement(query, variables=variables, assignment=assignment)

    @contextmanager
    def _enter_scope(self, routine: RoutineSummary, call: FunctionCall | None) -> Iterator[None]:
        caller, scope = self._scope, ClockScope((), self._read_column)
        for name, expression in routine.bind_arguments(call.argument_nodes if call else ()):
            scope.assign_variable(name, expression, caller)
        for name, expression in routine.assignments:
            scope.assign_variable(name, expression, scope)
        self._scope = scope
        yield
        self._scope = caller

    def _read_column(self, name: str) -> float | None:
        """Return the greatest number or duration in the columns with that `name` so far."""
        maxima = (read_maximum(self.catalog, relation, name) for relation in self.relations)
        return max(filter(None, maxima), default=None)

    def _is_routine_call(self, call: FunctionCall) -> bool:
        return bool(self.catalog.find_routines(call.name))

    def _iter_field_calls(self, analysis: QueryAnalysis) -> Iterable[FunctionCall]:
        names = filter(self.catalog.is_row_function, sorted(analysis.field_names))
        return map(FunctionCall, names)
