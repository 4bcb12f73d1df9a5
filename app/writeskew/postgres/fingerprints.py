"""Checksums that show whether a database is in its initial state, independently of the undo log."""

from collections.abc import Mapping

from writeskew.postgres import RestoreError
from writeskew.postgres.change_log import IS_LOGGED, USER_RELATIONS
from writeskew.postgres.connection import Connection

_TEMPORARY_OBJECTS = """
WITH temporary AS MATERIALIZED (
    SELECT oid FROM pg_namespace WHERE nspname ^@ 'pg_temp_' OR nspname ^@ 'pg_toast_temp_'
    UNION ALL SELECT oid FROM pg_class WHERE oid >= 16384 AND relpersistence = 't'
)
"""
_IS_PERMANENT = "NOT IN (TABLE temporary)"


def _select_user_objects(catalog: str, oid_column: str) -> str:
    """Select rows of `catalog` through its index on `oid_column`, without temporary tables'."""
    return f"{catalog} WHERE {oid_column} >= 16384 AND {oid_column} {_IS_PERMANENT}"


# Any change to a row gives it a new xmin. Rows that the restorer itself rewrites are compared by
# their content. Temporary objects belong to their sessions, and are left out.
_CATALOG_SOURCES = {
    "a table, index, view or sequence": (
        "oid, relname, relnamespace, relowner, relpersistence, relrowsecurity, relforcerowsecurity,"
        " relreplident, relispartition, reloptions, relacl,"
        " CASE WHEN relkind IN ('m', 'S') THEN relfilenode END",
        "pg_class WHERE oid >= 16384 AND relpersistence <> 't'",
    ),
    "a column": ("xmin", _select_user_objects("pg_attribute", "attrelid") + " AND attnum > 0"),
    "a column default": ("xmin", _select_user_objects("pg_attrdef", "adrelid")),
    "a constraint": (
        "conrelid, conname, convalidated, condeferrable, condeferred, conkey, confrelid,"
        " confupdtype, confdeltype, CASE WHEN contype <> 'f' THEN xmin END",
        _select_user_objects("pg_constraint", "conrelid") + " AND conparentid = 0",
    ),
    "a trigger": (
        "tgrelid, tgfoid, tgtype, tgenabled, tgargs, CASE WHEN NOT tgisinternal THEN oid END",
        _select_user_objects("pg_trigger", "tgrelid"),
    ),
    "a rule or view": (
        "oid, ev_enabled, CASE WHEN ev_type = '1' THEN xmin END",
        _select_user_objects("pg_rewrite", "ev_class"),
    ),
    "a policy": ("xmin", _select_user_objects("pg_policy", "polrelid")),
    "a sequence's definition": ("xmin", _select_user_objects("pg_sequence", "seqrelid")),
    "an inheritance link": ("xmin", _select_user_objects("pg_inherits", "inhrelid")),
    "a function": (
        "xmin",
        f"pg_proc WHERE oid >= 16384 AND pronamespace {_IS_PERMANENT}",
    ),
    "a type": ("xmin", f"pg_type WHERE oid >= 16384 AND typnamespace {_IS_PERMANENT}"),
    "a domain constraint": ("xmin", "pg_constraint WHERE conrelid = 0"),
    "a schema": ("xmin", f"pg_namespace WHERE oid {_IS_PERMANENT}"),
    "an event trigger": ("oid, evtenabled", "pg_event_trigger"),
    "an enum": ("xmin", "pg_enum"),
    "an extension": ("xmin", "pg_extension"),
    "a default privilege": ("xmin", "pg_default_acl"),
    "a large object": ("xmin", "pg_largeobject_metadata"),
}

_READABLE_TABLES = f"""
{USER_RELATIONS} AND relkind IN ('r', 'm') AND relispopulated
AND has_table_privilege(oid, 'SELECT') AND NOT row_security_active(oid)
"""
_WRITABLE_UNLOGGED_TABLES_QUERY = f"""
SELECT oid::regclass {_READABLE_TABLES} AND NOT {IS_LOGGED}
AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE')
UNION ALL SELECT 'pg_largeobject' WHERE has_table_privilege('pg_largeobject', 'SELECT')
"""


class Fingerprint:
    """The checksums of `queries`, which return a row count and a hash, by what they describe."""

    def __init__(self, connection: Connection, queries: Mapping[str, str]) -> None:
        self._connection = connection
        self._descriptions = list(queries)
        rows = ", ".join(f"(({query}))" for query in queries.values())
        self._sql = f"{_TEMPORARY_OBJECTS} VALUES {rows}" if rows else ""
        self._expected = connection.execute_prepared(self._sql)
        self.row_count = sum(int(str(checksum).split()[0]) for (checksum,) in self._expected)

    def check(self) -> None:
        """Raise RestoreError if a checksum differs from its initial value."""
        actual = self._connection.execute_prepared(self._sql)
        for description, old, new in zip(self._descriptions, self._expected, actual, strict=True):
            if old != new:
                raise RestoreError(
                    f"An execution has changed {description} in a way that cannot be undone, so "
                    "the next one would start from a different state."
                )


def compute_catalog_fingerprint(connection: Connection) -> Fingerprint:
    """Cover what the change log cannot: the schema, materialized views, and others' tables."""
    sources = dict(_CATALOG_SOURCES)
    for (name,) in connection.run(_WRITABLE_UNLOGGED_TABLES_QUERY):
        sources[f"the rows of {name}"] = ("xmin", f"ONLY {name}")
    queries = {
        description: _format_checksum_query(f"hash_record(ROW({columns}))", source)
        for description, (columns, source) in sources.items()
    }
    return Fingerprint(connection, queries)


def compute_row_fingerprint(connection: Connection) -> Fingerprint:
    """Cover the content of every row of every table that `connection` may read."""
    queries = {
        f"the rows of {name}": _format_checksum_query("hashtext(concat(t.*))", f"ONLY {name} t")
        for (name,) in connection.run(f"SELECT oid::regclass {_READABLE_TABLES}")
    }
    return Fingerprint(connection, queries)


def _format_checksum_query(row_hash: str, source: str) -> str:
    return f"SELECT concat_ws(' ', count(*), sum({row_hash})) FROM {source}"
