"""Builds the QueryAnalysis of a statement, in one traversal of its parse tree."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from writeskew.sql.key_sources import iter_key_sources
from writeskew.sql.parse_tree import (
    Fields,
    Node,
    get_names,
    iter_child_nodes,
    iter_fields,
    parse_statement,
    unwrap_node,
)
from writeskew.sql.query_analysis import (
    CASE_CONDITION,
    NO_VARIABLES,
    QUERY_RESULT,
    SORT_KEY,
    FunctionCall,
    LockMode,
    Operation,
    QueryAnalysis,
    RoutineVariable,
    TableReference,
    Variable,
    Variables,
)
from writeskew.sql.query_expressions import (
    find_referenced_names,
    find_sort_columns,
    get_alias,
    get_value,
    has_independent_outputs,
    has_merged_columns,
    iter_conjuncts,
    iter_equalities,
    map_output_columns,
    mark_variables,
)

_LOCK_MODES = {
    "LCS_FORKEYSHARE": LockMode.KEY_SHARE,
    "LCS_FORSHARE": LockMode.SHARE,
    "LCS_FORNOKEYUPDATE": LockMode.NO_KEY_UPDATE,
    "LCS_FORUPDATE": LockMode.UPDATE,
}
_STATEMENTS = ("SelectStmt", "InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt")
_PLAIN_CLAUSES = {"targetList", "op", "limitOption"}
_TRIGGER_ROWS = {"new", "old"}
_DERIVED_TABLES = ("RangeFunction", "RangeSubselect", "RangeTableFunc", "JsonTable")

type _Destination = tuple[TableReference, str] | None


@lru_cache(maxsize=2048)
def analyze_query(sql: str, variables: Variables = NO_VARIABLES) -> QueryAnalysis | None:
    """Return None if `sql` does not parse. The result is shared, and must not be changed."""
    root = parse_statement(sql)
    if root is None:
        return None
    analyzer = _Analyzer()
    try:
        fields = mark_variables(root.fields, variables) if any(variables) else root.fields
        analyzer.visit_node(Node(root.type, fields))
    except RecursionError:
        return None
    analysis = analyzer.analysis
    if analysis.aliases & _TRIGGER_ROWS or "returning" in sql.lower():
        analysis.column_names |= analysis.trigger_column_names
    if analysis.column_names & {*analysis.aliases, "excluded"}:
        analysis.column_names.add("*")
    return analysis


def find_column_names(expressions: str | None) -> set[str]:
    """Return the columns that the list `expressions` reads."""
    return (analyze_query(f"SELECT {expressions or ''}") or QueryAnalysis()).column_names


class _Analyzer:
    def __init__(self) -> None:
        self.analysis = QueryAnalysis()
        self._top_level: list[Fields] = []
        """The outermost statement and its CTEs, each of which runs once."""
        self._calls: list[str] = []
        self._locked_tables: dict[int, TableReference] = {}
        """The one table of a locking SELECT, by the id of its fields."""

    def visit(self, value: object, destination: _Destination = None) -> None:
        for node in iter_child_nodes(value):
            self.visit_node(node, destination)

    def visit_node(self, node: Node, destination: _Destination = None) -> None:
        node_type, fields = node
        self.analysis.has_derived_rows |= node_type in _DERIVED_TABLES
        self.analysis.has_operator_or_cast |= node_type in ("A_Expr", "TypeCast")
        if node_type in _STATEMENTS:
            self._visit_statement(node_type, fields)
        elif node_type == "ColumnRef":
            names = get_names(fields["fields"])
            if names[0] in _TRIGGER_ROWS:
                self.analysis.trigger_column_names.add([*names, "*"][1])
            is_variable = isinstance(get_value({node_type: fields}), RoutineVariable)
            if not is_variable and (len(names) == 1 or names[0] not in _TRIGGER_ROWS):
                self.analysis.column_names.add(names[-1])
            self.analysis.field_names.update(names[1:][-1:])
        elif node_type == "A_Indirection":
            self.analysis.field_names.update(get_names(fields["indirection"]))
            self.visit(fields, destination)
        elif node_type == "RangeVar":
            self._add_table(fields)
        elif node_type in ("SQLValueFunction", "A_Const"):
            keyword = fields.get("op", "")
            if "TIME" in keyword or "DATE" in keyword or fields.get("sval") == {"sval": "now"}:
                self.analysis.calls.append(FunctionCall("now", (), destination, (*self._calls,)))
        elif node_type in ("FuncCall", "CallStmt"):
            call = fields.get("funccall", fields)
            name, nodes = get_names(call["funcname"])[-1], call.get("args", ())
            values = tuple(map(get_value, nodes))
            self.analysis.calls.append(
                FunctionCall(name, values, destination, (*self._calls,), nodes)
            )
            self._visit_arguments(name, call, destination)
        elif node_type == "LockStmt":
            relations = (each["RangeVar"] for each in fields["relations"])
            self.analysis.lock_groups.append([*map(self._add_table, relations)])
        elif node_type == "A_Expr" and get_names(fields["name"]) == ["%"]:
            self._visit_arguments("mod", fields, destination)
        elif node_type == "SortBy":
            self._visit_arguments(SORT_KEY, fields, destination)
        elif node_type == "CaseExpr":
            branches = [each["CaseWhen"] for each in fields["args"]]
            conditions = [fields.get("arg"), *(each["expr"] for each in branches)]
            self._visit_arguments(CASE_CONDITION, conditions, destination)
            self.visit(
                [*(each["result"] for each in branches), fields.get("defresult")], destination
            )
        elif node_type == "RangeTableSample":
            self.analysis.calls.append(FunctionCall("random"))
            self.visit(fields)
        elif node_type != "LockingClause":
            if node_type == "JoinExpr":
                merged = (
                    ["*"] if "isNatural" in fields else get_names(fields.get("usingClause", []))
                )
                self.analysis.column_names.update(merged)
            self.visit(fields, destination)

    def _visit_arguments(self, name: str, arguments: object, destination: _Destination) -> None:
        self._calls.append(name)
        self.visit(arguments, destination)
        self._calls.pop()

    def _visit_statement(
        self, node_type: str, fields: Fields, destinations: Sequence[_Destination] = ()
    ) -> None:
        """`destinations` has one entry for each output column of a SELECT, or none."""
        rest = dict(fields)
        ctes = [each["CommonTableExpr"] for each in fields.get("withClause", {}).get("ctes", ())]
        self.analysis.cte_names.update(each["ctename"] for each in ctes)
        if not self._top_level:
            self._top_level = [fields, *(unwrap_node(each["ctequery"]).fields for each in ctes)]
        for operand in filter(None, (rest.pop("larg", None), rest.pop("rarg", None))):
            self._visit_statement("SelectStmt", operand)
        first_nested = len(self.analysis.tables)
        tables: dict[str, TableReference] = {}
        from_items = (*rest.pop("fromClause", ()), *rest.pop("usingClause", ()))
        for item in from_items:
            self._visit_from_item(unwrap_node(item), tables)
        if node_type == "SelectStmt":
            self._mark_selected_tables(fields, tables, self.analysis.tables[first_nested:])
            if fields is self._top_level[0] and fields.keys() <= _PLAIN_CLAUSES:
                destinations = [QUERY_RESULT] * len(fields.get("targetList", ()))
            if destinations:
                for target, destination in zip(rest.pop("targetList"), destinations, strict=True):
                    self.visit(target, destination)
        elif node_type == "InsertStmt":
            self._visit_insert(rest)
        elif node_type == "MergeStmt":
            self._visit_from_item(unwrap_node(rest.pop("sourceRelation")), tables)
            for operation in (Operation.INSERT, Operation.UPDATE, Operation.DELETE):
                table = self._add_table(fields["relation"], operation)
                table.assigned_columns, table.inserted_columns, table.has_default = ["*"], [], True
            tables[get_alias(fields["relation"])] = table
        else:
            operation = Operation.UPDATE if node_type == "UpdateStmt" else Operation.DELETE
            table = self._add_table(fields["relation"], operation)
            tables[get_alias(fields["relation"])] = table
            self._visit_assignments(table, rest.pop("targetList", ()))
        if node_type not in ("SelectStmt", "InsertStmt"):
            for table in tables.values():  # Their physical order decides that of the writes.
                table.sort_columns = frozenset()
        # After an outer join with USING, an unqualified column may belong to either side.
        is_merged = any(map(has_merged_columns, from_items))
        is_join = node_type == "SelectStmt" and len(tables) > 1
        for names, values in iter_equalities(fields.get("whereClause")):
            if is_join and any(isinstance(value, Variable) for value in values):
                continue  # It may be a column of another table, and so fixes neither.
            for alias, table in tables.items():
                is_qualified = names[:-1] in ([alias], [table.schema, alias])
                if is_qualified or (len(names) == 1 and not is_merged):
                    table.conditions.setdefault(names[-1], values)
        for alias, table in tables.items():
            table.conjunct_count = len([*iter_conjuncts(fields.get("whereClause"))])
            table.filter_names = find_referenced_names(fields.get("whereClause", {}), alias)
        self.visit(rest)
        if node_type in ("UpdateStmt", "DeleteStmt"):
            for column, select in iter_key_sources(fields):
                if source := self._locked_tables.get(id(select)):
                    tables[get_alias(fields["relation"])].key_source = column, source

    def _visit_from_item(self, item: Node, tables: dict[str, TableReference]) -> None:
        if item.type == "RangeVar" and "colnames" not in item.fields.get("alias", ()):
            table = self._add_table(item.fields)
            if table.name not in self.analysis.cte_names:
                tables[get_alias(item.fields)] = table
        elif item.type == "JoinExpr" and "alias" not in item.fields:
            rest = dict(item.fields)
            for side in ("larg", "rarg"):
                self._visit_from_item(unwrap_node(rest.pop(side)), tables)
            self.visit_node(Node(item.type, rest))
        else:
            self.visit_node(item)

    def _mark_selected_tables(
        self, select: Fields, tables: Mapping[str, TableReference], nested: Sequence[TableReference]
    ) -> None:
        """`nested` also has the tables of subqueries in FROM, to which a locking clause extends."""
        for clause in (each["LockingClause"] for each in select.get("lockingClause", ())):
            named = [each["RangeVar"]["relname"] for each in clause.get("lockedRels", ())]
            is_resolved = named and tables.keys() >= set(named)
            for table in [tables[name] for name in named] if is_resolved else nested:
                table.lock_mode = max(
                    _LOCK_MODES[clause["strength"]], table.lock_mode or LockMode(0)
                )
                table.skips_locked_rows |= clause["waitPolicy"] != "LockWaitBlock"
                returns_locked_rows = (
                    len(nested) == len(tables) == 1 and "limitOffset" not in select
                )
                if returns_locked_rows:
                    self._locked_tables[id(select)] = table
                    table.returns_locked_rows = select is self._top_level[0]
                table.output_columns = (
                    map_output_columns(select, *tables) if returns_locked_rows else {}
                )
                if not any(select is each for each in self._top_level):
                    table.referenced_names = find_referenced_names(select, next(iter(tables), ""))
                has_ties = select.get("limitOption") == "LIMIT_OPTION_WITH_TIES"
                table.limit = None if has_ties else get_value(select.get("limitCount", {}))
        if "lockingClause" in select:
            locked = [each for each in nested if each.lock_mode is not None]
            # OFFSET locks the rows that it skips.
            self.analysis.lock_groups.append(locked * (1 + ("limitOffset" in select)))
        if (sort_columns := find_sort_columns(select)) is not None:
            sort_columns = sort_columns if len(nested) == 1 else frozenset()
            for table in nested:
                # A subquery's columns may have other names, and its own LIMIT comes first.
                if table.sort_columns is None or len(nested) > 1:
                    table.sort_columns = sort_columns
                table.has_unordered_limit |= "limitCount" in select and "sortClause" not in select

    def _visit_insert(self, insert: Fields) -> None:
        """Remove from `insert` the parts that have been visited."""
        table = self._add_table(insert["relation"], Operation.INSERT)
        if "cols" in insert or "selectStmt" not in insert:
            table.inserted_columns = [each["ResTarget"]["name"] for each in insert.get("cols", ())]
        source = insert.get("selectStmt", {}).get("SelectStmt", {"valuesLists": [{"List": {}}]})
        if "valuesLists" in source and "withClause" not in source:
            insert.pop("selectStmt", None)
            rows = [row["List"].get("items", ()) for row in source["valuesLists"]]
            table.inserted_row_count = len(rows)
            for index, values in enumerate(zip(*rows, strict=False)):
                column = table.get_inserted_column(index)
                table.conditions[column] = [get_value(value) for value in values]
                table.has_default |= any("SetToDefault" in value for value in values)
                self.visit(list(values), (table, column))
        elif has_independent_outputs(source):
            del insert["selectStmt"]
            indexes = range(len(source["targetList"]))
            destinations = [(table, table.get_inserted_column(index)) for index in indexes]
            self._visit_statement("SelectStmt", source, destinations)
        if on_conflict := dict(insert.pop("onConflictClause", {})):
            table.has_on_conflict = True
            if "infer" in on_conflict:
                elements = on_conflict["infer"].get("indexElems", ())
                table.conflict_columns = frozenset(e["IndexElem"].get("name", "") for e in elements)
            self._visit_assignments(table, on_conflict.pop("targetList", ()))
            self.visit(on_conflict)

    def _visit_assignments(self, table: TableReference, targets: Sequence[Fields]) -> None:
        table.assigned_columns = [target["ResTarget"]["name"] for target in targets]
        mentioned = {name.rpartition(".")[2] for name in find_referenced_names({"": targets}, "")}
        table.is_blind_write = bool(targets) and mentioned.isdisjoint(table.assigned_columns)
        for column, target in zip(table.assigned_columns, targets, strict=True):
            table.has_default |= any(key == "SetToDefault" for key, _ in iter_fields(target))
            self.visit(target, (table, column))

    def _add_table(
        self, range_var: Fields, operation: Operation = Operation.SELECT
    ) -> TableReference:
        table = TableReference(range_var["relname"], range_var.get("schemaname"), operation)
        self.analysis.tables.append(table)
        self.analysis.aliases.add(get_alias(range_var))
        if "colnames" in range_var.get("alias", ()):
            self.analysis.column_names.add("*")
        return table
