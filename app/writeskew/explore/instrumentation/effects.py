"""External effects. A session reports one by a notice, and the explorer stores it.

The explorer's connection is outside the session's transaction, so no rollback undoes an effect.
"""

from writeskew.explore.instrumentation.notices import EFFECT_SQLSTATE, NOTICE_SETTINGS
from writeskew.postgres.connection import Connection
from writeskew.sql.tokens import quote_literal

_INSTALL_EFFECTS = f"""
DO $install$ BEGIN
IF to_regclass('writeskew.effects') IS NULL THEN
    CREATE SCHEMA IF NOT EXISTS writeskew;
    CREATE TABLE writeskew.effects (
        id bigint PRIMARY KEY, name text NOT NULL, key text, session text NOT NULL
    );
    CREATE FUNCTION writeskew.record_effect(name text, key text DEFAULT NULL) RETURNS void
    LANGUAGE plpgsql {NOTICE_SETTINGS} AS $$
    BEGIN
        IF name IS NULL THEN
            RAISE null_value_not_allowed USING MESSAGE = 'The name of an effect must not be null.';
        END IF;
        RAISE INFO USING ERRCODE = '{EFFECT_SQLSTATE}', MESSAGE = json_build_array(name, key);
    END $$;
    GRANT USAGE ON SCHEMA writeskew TO PUBLIC;
    GRANT SELECT ON writeskew.effects TO PUBLIC;
    GRANT EXECUTE ON FUNCTION writeskew.record_effect TO PUBLIC;
END IF;
END $install$
"""


def install_effects(connection: Connection) -> None:
    """Create schema writeskew with `record_effect` and `effects`, unless they exist."""
    connection.run(_INSTALL_EFFECTS)


def record_effect(connection: Connection, name: str, key: str | None, session_name: str) -> bool:
    """Store an effect. Return False, and store nothing, if `name` and a non-null `key` repeat."""
    name, session_name = quote_literal(name), quote_literal(session_name)
    key = "NULL" if key is None else quote_literal(key)
    inserted_rows = connection.run(
        f"INSERT INTO writeskew.effects SELECT coalesce(max(id), 0) + 1, {name}, {key},"
        f" {session_name} FROM writeskew.effects"
        f" HAVING bool_or(name = {name} AND key = {key}) IS NOT TRUE RETURNING id"
    )
    return bool(inserted_rows)
