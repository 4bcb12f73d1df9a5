"""Disable what would react to a restore's own statements, for the length of one transaction.

A superuser restores as a replica, which fires no foreign key and few triggers or rules. Any other
role must disable them with DDL, so it disables as few as possible.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from writeskew.postgres import RestoreError
from writeskew.postgres.change_log import IS_LOGGED, SCHEMA, USER_RELATIONS
from writeskew.postgres.connection import Connection, QueryError


class Toggle(NamedTuple):
    disable_sql: str
    enable_sql: str
    is_only_for_truncate: bool = False


_FIRES = """enabled IN (
    'A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END
)"""
_MODE = "CASE enabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END"

_EVENT_TRIGGERS_QUERY = f"""
SELECT format('ALTER EVENT TRIGGER %I DISABLE', evtname),
       format('ALTER EVENT TRIGGER %I ENABLE %s', evtname, {_MODE}), false
FROM (SELECT *, evtenabled AS enabled FROM pg_event_trigger) t
WHERE {_FIRES} AND pg_has_role(evtowner, 'USAGE')
"""

_ROW_SECURITY_QUERY = f"""
SELECT format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', oid::regclass),
       format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', oid::regclass), false
{USER_RELATIONS} AND ({IS_LOGGED} OR relkind = 'p') AND row_security_active(oid)
"""

# A foreign key with NO ACTION can stay: a restore is one statement, at whose end every key is back.
_FOREIGN_KEYS = """
SELECT *, confdeltype = 'a' AND convalidated AS is_harmless FROM pg_constraint
WHERE contype = 'f' AND conparentid = 0 AND current_setting('session_replication_role') <> 'replica'
AND ARRAY[confrelid, CASE WHEN NOT convalidated THEN conrelid END]
    && ARRAY(SELECT $1::oid UNION SELECT pg_partition_ancestors($1::oid)::oid)
"""

# In tgtype, 12 is INSERT or DELETE, and 32 is TRUNCATE. writeskew's own triggers change no rows.
_TABLE_TOGGLES_QUERY = f"""
WITH foreign_keys AS ({_FOREIGN_KEYS}), reactions (kind, name, enabled, is_only_for_truncate) AS (
    SELECT 'TRIGGER', tgname, tgenabled, tgtype & 12 = 0
    FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE tgrelid = $1 AND NOT tgisinternal AND tgtype & 44 <> 0
    AND pronamespace::regnamespace::text NOT IN ('writeskew', '{SCHEMA}')
    UNION ALL
    SELECT 'RULE', rulename, ev_enabled, false FROM pg_rewrite WHERE ev_class = $1
)
{_ROW_SECURITY_QUERY} AND (oid = $1 OR oid IN (
    SELECT unnest(ARRAY[conrelid, confrelid]) FROM foreign_keys))
UNION ALL
SELECT format('ALTER TABLE ONLY %s DISABLE %s %I', $1::regclass, kind, name),
       format('ALTER TABLE ONLY %s ENABLE %s %s %I', $1::regclass, {_MODE}, kind, name),
       is_only_for_truncate
FROM reactions WHERE {_FIRES}
UNION ALL
-- A published table without a replica identity refuses every DELETE.
SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', oid::regclass),
       format('ALTER TABLE %s REPLICA IDENTITY %s', oid::regclass,
              CASE relreplident WHEN 'n' THEN 'NOTHING' ELSE 'DEFAULT' END), false
FROM pg_class WHERE oid = $1 AND relreplident IN ('d', 'n')
AND pg_get_replica_identity_index(oid) IS NULL AND EXISTS (SELECT FROM pg_publication)
UNION ALL (
    SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
           format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname,
                  pg_get_constraintdef(oid)), is_harmless
    FROM foreign_keys ORDER BY oid DESC
)
"""


def list_event_trigger_toggles(connection: Connection) -> list[Toggle]:
    return _read_toggles(connection, _EVENT_TRIGGERS_QUERY)


def list_row_security_toggles(connection: Connection) -> list[Toggle]:
    return _read_toggles(connection, _ROW_SECURITY_QUERY)


def list_table_toggles(connection: Connection, oid: int) -> list[Toggle]:
    """Return the toggles for reading, deleting and inserting the rows of the table `oid`."""
    return _read_toggles(connection, _TABLE_TOGGLES_QUERY, str(oid))


@contextmanager
def open_transaction(connection: Connection, toggles: Iterable[Toggle]) -> Iterator[None]:
    """Run the context in a transaction with `toggles` disabled. They are enabled in reverse."""
    statements = {toggle.disable_sql: toggle.enable_sql for toggle in toggles}
    try:
        # ALTER TABLE refuses a table with deferred trigger events.
        connection.run(";".join(["BEGIN; SET CONSTRAINTS ALL IMMEDIATE", *statements]))
        yield
        connection.run(";".join([*reversed(statements.values()), "COMMIT"]))
    except QueryError, RestoreError:
        connection.run("ROLLBACK")
        raise


def _read_toggles(connection: Connection, query: str, *parameters: str) -> list[Toggle]:
    return [
        Toggle(str(disable_sql), str(enable_sql), is_only_for_truncate == "t")
        for disable_sql, enable_sql, is_only_for_truncate in connection.execute_prepared(
            query, *parameters
        )
    ]
