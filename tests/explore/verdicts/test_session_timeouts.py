"""The time for which the search holds a session counts toward no timeout that would end it."""

import secrets

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from writeskew.postgres.session_timeouts import list_session_timeouts

pytestmark = pytest.mark.all_versions

RECORD_TIMEOUTS = """
    -- @setup
    CREATE TABLE timeouts (setting text);
    CREATE FUNCTION set_timeout(name text) RETURNS void LANGUAGE plpgsql
    AS $$ BEGIN EXECUTE format('SET %I = 3600000', name); END $$;
    -- @session record
    {statements}
    INSERT INTO timeouts
    SELECT setting FROM pg_settings WHERE name ~ '^(idle|transaction).*_timeout';
    COMMIT;
    -- @finally
    SELECT bool_and(setting = '0') FROM timeouts;
"""


@pytest.fixture(scope="module")
def timeout_names(postgres_dsn):
    with psycopg.connect(postgres_dsn) as connection:
        return list_session_timeouts(connection.info.server_version)


@pytest.mark.parametrize(
    "template",
    [
        "SET {} = '1h';",
        "BEGIN; SET LOCAL {} = '1h';",
        "BEGIN; SELECT set_config('{}', '1h', true);",
        "SELECT set_timeout('{}');",
    ],
)
def test_timeout_that_a_session_sets_is_disabled(explore, timeout_names, template):
    statements = "".join(map(template.format, timeout_names))
    assert explore(RECORD_TIMEOUTS.format(statements=statements))["verdict"] == "safe"


@pytest.mark.parametrize("statements", ["", "RESET ALL;", "DISCARD ALL;"])
def test_timeout_of_the_role_is_disabled(explore, postgres_dsn, timeout_names, statements):
    role = f"timed_{secrets.token_hex(4)}"
    with psycopg.connect(postgres_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN CREATEDB")
        for name in timeout_names:
            admin.execute(f"ALTER ROLE {role} SET {name} = '1h'")
    dsn = make_conninfo(postgres_dsn, user=role)
    assert explore(RECORD_TIMEOUTS.format(statements=statements), dsn)["verdict"] == "safe"


def test_isolation_level_can_be_set_after_a_timeout(explore):
    statements = (
        "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '1h';"
        "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;"
    )
    assert explore(RECORD_TIMEOUTS.format(statements=statements))["verdict"] == "safe"


@pytest.mark.parametrize("target", ["=", "<>"], ids=["running", "held"])
def test_session_that_the_server_ends_is_inconclusive(explore, target):
    result = explore(f"""
        -- @setup
        CREATE TABLE backends (pid int);
        -- @session work copies=2
        INSERT INTO backends VALUES (pg_backend_pid());
        BEGIN;
        SELECT pg_terminate_backend(pid, 60000) FROM backends WHERE pid {target} pg_backend_pid();
        COMMIT;
        -- @invariant
        SELECT true;
    """)
    assert (result["verdict"], result["stop_reason"]) == ("inconclusive", "connection_lost")
