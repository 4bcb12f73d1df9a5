"""Recognizes the queries that drivers and pools send by themselves: pings and catalog look-ups."""

from functools import lru_cache

from writeskew.sql.parse_tree import get_names, iter_fields, parse_statement

_SESSION_FUNCTIONS = {
    *("pg_advisory_unlock_all", "version", "set_config"),
    *("current_setting", "current_schema", "current_schemas", "current_database"),
}
_WRITING_KEYS = {
    *("InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt"),
    *("intoClause", "lockingClause"),
}


@lru_cache(maxsize=512)
def is_driver_query(sql: str) -> bool:
    """Return whether `sql` only looks up types, or selects integers or session state."""
    root = parse_statement(sql)
    if root is None or root.type != "SelectStmt":
        return False
    fields = [*iter_fields(root.fields)]
    if any(key in _WRITING_KEYS for key, _ in fields):
        return False
    tables = {value for key, value in fields if key == "relname"}
    tables -= {value for key, value in fields if key == "ctename"}
    if tables:
        return "pg_type" in tables and all(name.startswith("pg_") for name in tables)
    if functions := {get_names(value)[-1] for key, value in fields if key == "funcname"}:
        return functions <= _SESSION_FUNCTIONS
    targets = [each["ResTarget"]["val"] for each in root.fields.get("targetList", ())]
    return all("SQLValueFunction" in each or "ival" in each.get("A_Const", ()) for each in targets)
