import secrets
from contextlib import closing

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.explore.instrumentation.conftest import Backend
from writeskew.explore.instrumentation.notices import PauseKind

WRITER = """
CREATE TABLE notes (id int, written_at timestamptz DEFAULT now());
CREATE FUNCTION write_note() RETURNS void LANGUAGE plpgsql
AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); INSERT INTO notes VALUES (1); END $$;
"""


def get_superuser_dsn(postgres_dsn, harness):
    return make_conninfo(postgres_dsn, dbname=conninfo_to_dict(harness.dsn)["dbname"])


def test_objects_of_another_owner_are_reported(harness, postgres_dsn):
    with psycopg.connect(get_superuser_dsn(postgres_dsn, harness), autocommit=True) as superuser:
        superuser.execute(WRITER)
        superuser.execute("CREATE FUNCTION needs_no_pause() RETURNS int RETURN 1")
    harness.connection.run(
        "CREATE TABLE own_notes (id int); SET check_function_bodies = off;"
        "CREATE FUNCTION malformed() RETURNS int LANGUAGE plpgsql AS 'BEGIN'"
    )
    harness.instrumentation.install()
    assert harness.instrumentation.uninstrumented_tables == {harness.get_oid("notes")}
    assert harness.instrumentation.uninstrumented_functions == {
        harness.get_oid(name, "regproc"): name for name in ("write_note", "malformed")
    }


def test_role_without_privileges_can_pause(harness, postgres_dsn):
    harness.install(
        f"{WRITER} GRANT INSERT ON notes TO PUBLIC;"
        "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC"
    )
    role = f"guest_{secrets.token_hex(4)}"
    with closing(Backend(get_superuser_dsn(postgres_dsn, harness), harness)) as backend:
        backend.connection.execute(f"BEGIN; CREATE ROLE {role}; SET ROLE {role}")
        pauses = backend.collect_pauses("SELECT write_note()")
    assert backend.results[0]["tag"] == b"SELECT 1"
    assert {pause.kind for pause in pauses} == {
        PauseKind.ROUTINE_STATEMENT,
        PauseKind.SNAPSHOT,
        PauseKind.BEFORE_ROW_WRITE,
        PauseKind.BEFORE_ADVISORY_LOCK,
        PauseKind.BEFORE_RETURN,
    }


def test_uninstall_keeps_the_changes_of_sessions(harness):
    harness.install(WRITER)
    harness.connection.run(
        "DROP TABLE notes; CREATE OR REPLACE FUNCTION write_note() RETURNS void"
        " LANGUAGE plpgsql AS 'BEGIN END'"
    )
    harness.instrumentation.uninstall()
    query = "SELECT prosrc FROM pg_proc WHERE proname = 'write_note'"
    assert harness.connection.run(query) == (("BEGIN END",),)


def test_copy_reports_each_row(harness):
    harness.install("CREATE TABLE notes (id int PRIMARY KEY)")
    backend = harness.connect()
    backend.connection.execute("SET client_min_messages = error")
    with backend.connection.cursor().copy("COPY notes FROM STDIN") as copy:
        copy.write("1\n2\n")
    assert [notice.new for notice in backend.notices] == [{"id": "1"}, {"id": "2"}]
