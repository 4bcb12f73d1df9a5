"""Make foreign tables read-only: a write would reach another server, and could not be undone."""

from writeskew.postgres.change_log import SCHEMA, USER_RELATIONS
from writeskew.postgres.connection import Connection

# Only a row trigger sees a row that is routed to a partition. Version 15 has no TRUNCATE trigger.
_CREATE_TRIGGERS = f"""
DO $do$
DECLARE
    relation regclass;
    action text = 'EXECUTE FUNCTION {SCHEMA}.refuse_write()';
BEGIN
    FOR relation IN SELECT oid {USER_RELATIONS} AND relkind = 'f' LOOP
        CREATE SCHEMA IF NOT EXISTS {SCHEMA};
        CREATE OR REPLACE FUNCTION {SCHEMA}.refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            RAISE feature_not_supported USING MESSAGE = pg_catalog.format(
                'writeskew refuses a write to the foreign table %I, which it could not undo',
                TG_TABLE_NAME);
        END $$;
        EXECUTE format('CREATE TRIGGER {SCHEMA} BEFORE INSERT OR UPDATE OR DELETE ON %s '
                       'FOR EACH ROW %s', relation, action);
        IF current_setting('server_version_num')::int >= 160000 THEN
            EXECUTE format('CREATE TRIGGER {SCHEMA}_truncate BEFORE TRUNCATE ON %s %s',
                           relation, action);
        END IF;
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER {SCHEMA}', relation);
    END LOOP;
END $do$
"""


def reject_foreign_writes(connection: Connection) -> None:
    """Add a trigger that raises 0A000 to each foreign table in the database of `connection`."""
    connection.run(_CREATE_TRIGGERS)
