"""Replacements for what would show the instrumentation: pg_locks, and the text of a statement.

A statement carries its origin in a final comment. Unlike a setting, that needs no reset.
"""

from typing import NamedTuple

from writeskew.explore.instrumentation.gate import RESERVED_CLASS_IDS


class StatementOrigin(NamedTuple):
    """A statement as the client has sent it."""

    sql: str = ""
    arrival_time: str = ""
    """In ISO 8601, if the search has held the statement since then."""

    def attach_to(self, sql: str) -> str:
        """Return `sql`, such that current_query() and statement_timestamp() report this origin."""
        return f"{sql}\n/* writeskew {self.sql.encode().hex()} {self.arrival_time} */"


INTROSPECTION_VIEWS = "writeskew.pg_locks"

# Other databases take no part in the race, and may belong to other explorations.
INTROSPECTION_OBJECTS = f"""
CREATE VIEW writeskew.pg_locks AS SELECT * FROM pg_catalog.pg_locks WHERE (
    database NOT IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    OR locktype = 'advisory' AND objsubid = 2
        AND classid BETWEEN {RESERVED_CLASS_IDS[0]} AND {RESERVED_CLASS_IDS[-1]}
    OR relation IN (
        SELECT pg_class.oid FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE nspname IN ('writeskew', 'writeskew_changes')
    )
) IS NOT TRUE;
GRANT SELECT ON writeskew.pg_locks TO PUBLIC;

CREATE FUNCTION writeskew.current_query() RETURNS text
LANGUAGE plpgsql PARALLEL RESTRICTED SET search_path = pg_catalog, pg_temp AS $$
DECLARE original text := substring(current_query() FROM '/[*] writeskew ([^ ]*) [^ ]* [*]/$');
BEGIN
    RETURN coalesce(convert_from(decode(original, 'hex'), 'UTF8'), current_query());
END $$;

CREATE FUNCTION writeskew.get_arrival_time() RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 1e-30 SET search_path = pg_catalog, pg_temp AS $$
DECLARE arrival text := substring(current_query() FROM '/[*] writeskew [^ ]* ([^ ]+) [*]/$');
BEGIN
    RETURN coalesce(arrival::timestamptz, statement_timestamp());
END $$;
"""
