"""Planner statistics, which decide the plans, and so the order of locks and the SSI conflicts."""

from writeskew.postgres.connection import DEFAULT_QUERY_TIMEOUT_SECONDS, Connection

# Like autovacuum, this skips a table that it cannot analyze, as when an index expression fails.
_ANALYZE_TABLES = """
DO $$
DECLARE relation pg_catalog.regclass;
BEGIN
    FOR relation IN
        SELECT oid FROM pg_catalog.pg_class
        WHERE relkind IN ('r', 'p', 'm') AND relpersistence <> 't' AND oid >= 16384 ORDER BY oid
    LOOP
        BEGIN
            EXECUTE pg_catalog.format('ANALYZE %s', relation);
        EXCEPTION WHEN OTHERS THEN
        END;
    END LOOP;
END $$
"""


def analyze_tables(
    connection: Connection, timeout_seconds: float = DEFAULT_QUERY_TIMEOUT_SECONDS
) -> None:
    """Analyze the user's tables in the database of `connection`, as production would."""
    connection.run(_ANALYZE_TABLES, timeout_seconds)
