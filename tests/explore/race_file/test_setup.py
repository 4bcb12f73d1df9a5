from contextlib import closing

import pytest

from writeskew.errors import Mistake
from writeskew.explore.race_file.parser import parse_race_file, read_sql_file
from writeskew.explore.race_file.setup import run_setup
from writeskew.postgres.connection import Connection


@pytest.fixture
def connection(database):
    with closing(Connection(database)) as opened:
        yield opened


def load_setup(connection, sql):
    race = parse_race_file(f"-- @setup\n{sql}\n-- @session a\nSELECT 1;", "race")
    run_setup(race, connection, 30, is_temporary=False)


def test_policy_is_kept_for_the_roles_that_exist(connection):
    load_setup(
        connection,
        """CREATE TABLE t (a int);
        CREATE POLICY omitted ON t FOR SELECT TO missing USING (true);
        COMMENT ON POLICY omitted ON t IS 'x';
        BEGIN;
        CREATE POLICY kept ON t TO "it's missing", pg_monitor, missing2 USING (a IN (1, 2));
        CREATE POLICY public ON t TO PUBLIC;
        COMMIT;""",
    )
    policies = connection.run("SELECT policyname, roles FROM pg_policies ORDER BY 1")
    assert policies == (("kept", "{pg_monitor}"), ("public", "{public}"))


@pytest.mark.parametrize("suffix", ["DEFAULT ' owner to x'", "/* owner to x */ NULL"])
def test_owner_clause_in_a_string_or_comment_hides_no_error(connection, suffix):
    with pytest.raises(Mistake, match="missing_type"):
        load_setup(connection, f"CREATE TABLE t ();\nALTER TABLE t ADD a missing_type {suffix};")


def test_comment_does_not_hide_a_missing_role(connection):
    load_setup(
        connection,
        """CREATE TABLE t ();
        ALTER TABLE t OWNER /* a */ TO missing;
        CREATE /* a */ POLICY p ON t TO missing;""",
    )
    assert connection.run("TABLE pg_policies") == ()


def test_crlf_in_a_value_is_loaded(connection):
    load_setup(
        connection,
        "CREATE TABLE t (a text);\nINSERT INTO t VALUES ('a\r\nb');\n"
        'COPY t FROM stdin CSV;\r\n"c\r\nd"\r\n\\.\r\n',
    )
    assert connection.run("TABLE t") == (("a\r\nb",), ("c\r\nd",))


def test_tables_are_analyzed(connection):
    load_setup(connection, "CREATE TABLE t AS SELECT generate_series(1, 3);")
    assert connection.run("SELECT reltuples FROM pg_class WHERE relname = 't'") == (("3",),)


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE EXTENSION absent;",
        "CREATE TABLE t (a public.vector(3));",
        "SELECT partman.create_parent('t');",
        "SELECT public.uuidv7();",
        "CREATE TABLE t (a uuid REFERENCES auth.users);",
        "SELECT FROM auth.users;",
    ],
)
def test_missing_server_feature_names_the_options(connection, sql):
    with pytest.raises(Mistake, match=r"^race:2: .*--pg-bin.*--dsn"):
        load_setup(connection, sql)


def test_function_that_creates_a_role_is_refused_on_a_shared_server(connection):
    with pytest.raises(Mistake):
        load_setup(
            connection,
            "CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS\n"
            "$$ BEGIN EXECUTE 'CREATE ROLE ' || 'leaked'; END $$; SELECT f();",
        )
    assert connection.run("SELECT to_regrole('leaked')") == ((None,),)


def test_plain_sql_file_is_loaded_with_its_includes(connection, tmp_path):
    (tmp_path / "schema.sql").write_text("-- @author me\nCREATE TABLE t (a int);\n\\ir rows.sql")
    (tmp_path / "rows.sql").write_text("INSERT INTO t VALUES (7)")
    run_setup(read_sql_file(tmp_path / "schema.sql"), connection, 30, is_temporary=False)
    assert connection.run("TABLE t") == (("7",),)


@pytest.mark.parametrize(
    ("sql", "suggestion"),
    [
        ("SELECT $1;", ":variable"),
        ("SELECT 1 WHERE 1 = %s;", ":variable"),
        ("VALUES (?, ?);", ":variable"),
        ("IF true THEN SELECT 1;", "\\if"),
        ("SELECT FROM t\nUPDATE t SET a = 1;", "semicolon"),
        ("SELECT :total;", "AS total \\gset"),
        ("\\set is_free t\n\\if is_free\n\\endif", "\\if :is_free"),
    ],
)
def test_common_error_says_what_to_write(connection, sql, suggestion):
    with pytest.raises(Mistake) as raised:
        load_setup(connection, sql)
    assert suggestion in raised.value.cause
