import pytest

from writeskew.sql.denylist import Denial, find_denial


def define_function(body):
    return f"CREATE FUNCTION f(x text) RETURNS void LANGUAGE plpgsql AS $f$ BEGIN {body}; END $f$"


DENIED = {
    Denial.ROLE: [
        "CREATE ROLE a",
        "create /* nested /* comment */ */ user a",
        "-- comment\rALTER ROLE a SET work_mem = 1",
        "SELECT 1; ALTER GROUP a RENAME TO b",
        "COMMENT ON ROLE a IS 'x'",
        "GRANT a TO b",
        "DROP OWNED BY a",
        "DROP ROLE :name",
        "DO 'BEGIN CREATE ROLE a PASSWORD ''x''; END'",
        "DO LANGUAGE plpgsql $$ BEGIN IF true THEN CREATE /* c */ ROLE a; END IF; END $$",
        "CREATE PROCEDURE p() LANGUAGE sql AS 'CREATE ROLE a'",
        define_function("EXECUTE format('CREATE ROLE %I', x)"),
        define_function("x := 'CREATE ' || 'ROLE ' || x; EXECUTE x"),
        define_function("EXECUTE 'GRANT ' || x || ' TO b'"),
        define_function("EXECUTE $q$ DO $d$ BEGIN DROP ROLE a; END $d$ $q$"),
    ],
    Denial.SERVER: [
        "DROP DATABASE other",
        "CREATE DATABASE other",
        "ALTER DATABASE other OWNER TO a",
        "ALTER DATABASE other SET work_mem = 1",
        "ALTER SYSTEM RESET ALL",
        "DROP TABLESPACE a",
        "ALTER SUBSCRIPTION a DISABLE",
        "GRANT CONNECT ON DATABASE other TO a",
        "PREPARE TRANSACTION 'x'",
        "COPY t TO '/tmp/x'",
        "COPY t FROM PROGRAM 'x'",
        "CREATE TABLE t (a int GENERATED ALWAYS AS (1) VIRTUAL); DROP DATABASE other",
        define_function("EXECUTE format('ALTER DATABASE %I SET work_mem = 1', x)"),
    ],
    Denial.FOREIGN_DATA: [
        "CREATE FOREIGN TABLE t (a int) SERVER s",
        "IMPORT FOREIGN SCHEMA a FROM SERVER s INTO b",
        "CREATE EXTENSION IF NOT EXISTS dblink",
        define_function("CREATE FOREIGN TABLE t (a int) SERVER s"),
    ],
    Denial.QUOTING: [
        "SET standard_conforming_strings = off",
        "SET LOCAL standard_conforming_strings TO 0",
    ],
}


@pytest.mark.parametrize(
    ("denial", "sql"),
    [pytest.param(denial, sql, id=sql) for denial in DENIED for sql in DENIED[denial]],
)
def test_statement_is_denied(denial, sql):
    assert find_denial(sql, may_change_roles=False) is denial
    is_allowed_in_setup = denial in (Denial.ROLE, Denial.FOREIGN_DATA)
    assert find_denial(sql, may_change_roles=True) is (None if is_allowed_in_setup else denial)


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO audit VALUES ('x; create role a')",
        "CREATE TABLE role (database int) -- ; DROP DATABASE other",
        "CREATE USER MAPPING FOR a SERVER s",
        "GRANT SELECT ON t TO a",
        "ALTER TABLE t OWNER TO a",
        "ALTER TABLE t SET TABLESPACE a",
        "SET ROLE a",
        "SET standard_conforming_strings = on",
        "COPY t FROM stdin",
        "COPY t TO stdout",
        "PREPARE p AS SELECT 1",
        "COMMENT ON FUNCTION f IS 'create user accounts'",
        "CREATE 'unterminated",
        pytest.param("CREATE VIEW v AS SELECT " + "1+" * 100_000 + "1", id="deep expression"),
        define_function("INSERT INTO audit VALUES ('create user a') -- create role a\n"),
        define_function("EXECUTE x; RAISE 'create user failed'"),
        define_function("EXECUTE 'GRANT ' || x || ' ON t TO b'"),
    ],
)
def test_statement_is_allowed(sql):
    assert find_denial(sql, may_change_roles=False) is None
