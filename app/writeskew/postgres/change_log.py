"""A log of every row that is committed to a temporary database, and the state of its sequences.

A trigger on each table writes the log, so the cost of finding what has changed depends on the
change, and not on the size of the schema or of the tables.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from writeskew.postgres import RestoreError
from writeskew.postgres.connection import Connection
from writeskew.trace.statement_result import Row

SCHEMA = "writeskew_changes"

USER_RELATIONS = f"""
FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'
AND relnamespace::regnamespace::text <> '{SCHEMA}' AND has_schema_privilege(relnamespace, 'USAGE')
"""
IS_LOGGED = "(relkind = 'r' AND pg_has_role(relowner, 'USAGE'))"
"""A table of another owner, such as an extension's, cannot get a trigger."""

_TEXT_SETTINGS = (
    "SET DateStyle = ISO",
    "SET IntervalStyle = postgres",
    "SET TimeZone = 'UTC'",
    "SET extra_float_digits = 3",
    "SET bytea_output = hex",
)
"""With these and one search_path, equal rows have equal text, which parses as the same row."""

_INSTALL = f"""
{";".join(_TEXT_SETTINGS)};
SET writeskew.is_restoring = on;
CREATE SCHEMA {SCHEMA};
CREATE UNLOGGED TABLE {SCHEMA}.rows (relation oid, is_new boolean, row_ctid tid, content text)
    WITH (autovacuum_enabled = off);
CREATE UNLOGGED TABLE {SCHEMA}.sequences (relation oid, last_value bigint, is_called boolean);

CREATE FUNCTION {SCHEMA}.is_enabled() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
    RETURN pg_catalog.current_setting('writeskew.is_restoring', true) IS DISTINCT FROM 'on';
END $$;
GRANT EXECUTE ON FUNCTION {SCHEMA}.is_enabled TO PUBLIC;

CREATE FUNCTION {SCHEMA}.log_change() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path FROM CURRENT {" ".join(_TEXT_SETTINGS)} AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        INSERT INTO {SCHEMA}.rows VALUES (TG_RELID);
    END IF;
    IF TG_OP IN ('UPDATE', 'DELETE') THEN
        INSERT INTO {SCHEMA}.rows VALUES (TG_RELID, false, OLD.ctid, pg_catalog.concat(OLD));
    END IF;
    IF TG_OP IN ('INSERT', 'UPDATE') THEN
        INSERT INTO {SCHEMA}.rows VALUES (TG_RELID, true, NEW.ctid, pg_catalog.concat(NEW));
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION {SCHEMA}.assert_restored(is_restored boolean, relation regclass) RETURNS void
LANGUAGE plpgsql AS $$ BEGIN
    IF is_restored IS NOT TRUE THEN
        RAISE 'the rows of % differ from those that the change log predicts', relation;
    END IF;
END $$;

DO $$
DECLARE
    relation regclass;
    action text = 'WHEN ({SCHEMA}.is_enabled()) EXECUTE FUNCTION {SCHEMA}.log_change()';
BEGIN
    FOR relation IN SELECT oid {USER_RELATIONS} AND {IS_LOGGED} LOOP
        -- ALWAYS includes session_replication_role = replica. An automatic ANALYZE would change
        -- the plans in the middle of a search.
        EXECUTE format($ddl$
            CREATE TRIGGER {SCHEMA} AFTER INSERT OR UPDATE OR DELETE ON %1$s FOR EACH ROW %2$s;
            CREATE TRIGGER {SCHEMA}_truncate AFTER TRUNCATE ON %1$s %2$s;
            ALTER TABLE ONLY %1$s SET (autovacuum_enabled = off),
                ENABLE ALWAYS TRIGGER {SCHEMA}, ENABLE ALWAYS TRIGGER {SCHEMA}_truncate
        $ddl$, relation, action);
    END LOOP;
    FOR relation IN
        SELECT oid {USER_RELATIONS} AND relkind = 'S' AND has_table_privilege(oid, 'SELECT')
    LOOP
        EXECUTE format('INSERT INTO {SCHEMA}.sequences SELECT %s, last_value, is_called FROM %s',
                       relation::oid, relation);
    END LOOP;
END $$
"""

CLEAR_LOG = f"DELETE FROM {SCHEMA}.rows"

# pg_sequence_last_value is null until nextval is called, which hides a setval(..., false).
REWIND_SEQUENCES = f"""
SELECT count(setval(relation, last_value, is_called)) FROM {SCHEMA}.sequences
WHERE CASE WHEN is_called THEN pg_sequence_last_value(relation) IS DISTINCT FROM last_value
      ELSE has_table_privilege(relation, 'UPDATE') OR pg_sequence_last_value(relation) IS NOT NULL
      END
"""

_SEQUENCE_STATES_QUERY = f"""
SELECT 'VALUES ' || string_agg(
    format('((SELECT concat(last_value, is_called) FROM %s))', relation::regclass), ', ')
FROM {SCHEMA}.sequences
"""


class RowVersion(NamedTuple):
    """A version of a row. Versions sort in the order of a sequential scan of their table."""

    page: int
    slot: int
    content: str

    @classmethod
    def parse(cls, ctid: str | None, content: str | None) -> RowVersion:
        page, slot = str(ctid).strip("()").split(",")
        return cls(int(page), int(slot), str(content))

    @property
    def ctid(self) -> str:
        return f"({self.page},{self.slot})"


class TableChange(NamedTuple):
    """The net change to one table. An update removes one version and adds another."""

    removed: list[RowVersion]
    added: list[RowVersion]


class ChangeLog:
    """Installs the log. It records the writes of every connection but `connection`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        connection.run(_INSTALL)
        ((oid,),) = connection.run(f"SELECT '{SCHEMA}.rows'::regclass::oid")
        self.oid = int(str(oid))
        ((self._sequence_states_query,),) = connection.run(_SEQUENCE_STATES_QUERY)

    def remove(self) -> None:
        self._connection.run(f"DROP SCHEMA {SCHEMA} CASCADE")

    def read_changes(self) -> dict[int, TableChange]:
        """Return the net change of each table, by oid. A version added and removed cancels out."""
        balances: dict[int, Counter[RowVersion]] = defaultdict(Counter)
        entries = self._connection.execute_prepared(f"SELECT * FROM {SCHEMA}.rows")
        for relation, is_new, ctid, content in entries:
            if ctid is None:
                ((name,),) = self._connection.run(f"SELECT {relation}::regclass")
                raise RestoreError(f"A session truncates {name}, which cannot be undone.")
            version = RowVersion.parse(ctid, content)
            balances[int(str(relation))][version] += 1 if is_new == "t" else -1
        return {
            oid: TableChange(removed=sorted(-balance), added=sorted(+balance))
            for oid, balance in sorted(balances.items())
        }

    def read_sequence_states(self) -> tuple[Row, ...]:
        query = self._sequence_states_query
        return self._connection.execute_prepared(query) if query else ()

    def discard_dead_entries(self) -> None:
        """Reclaim the space of deleted entries, which slow the log down. It must be empty."""
        self._connection.run(f"TRUNCATE {SCHEMA}.rows")
