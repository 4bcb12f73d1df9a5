import pgparse
import pytest

from writeskew.sql.rewrite import instrument_statement


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE t SET a = 1",
        "SELECT 'now()', \"current_date\", t.current_date, 1 AS localtime FROM t -- FOR UPDATE",
        "SELECT app.now(), substring(a FROM 1 FOR share) FROM t AS now (a)",
        "CREATE TABLE t (at timestamptz DEFAULT now())",
        "CREATE VIEW v AS SELECT pg_advisory_lock(1) FROM t FOR UPDATE",
        "SELECT now() INTO copied FROM t FOR UPDATE",
        "DO $$ BEGIN EXECUTE 'CREATE VIEW v AS SELECT now()'; END $$ LANGUAGE plperl",
        "SELECT now(); SELECT now()",
    ],
)
def test_statement_is_left_unchanged(sql):
    assert instrument_statement(sql, shifts_clock=True) == sql


def test_statement_too_deep_for_the_parser_is_rewritten():
    terms = "+1" * 300_000
    instrumented = instrument_statement(f"SELECT now(){terms}", shifts_clock=True)
    assert instrumented == f"SELECT writeskew.now(){terms}"


def test_clock_is_redirected_only_on_request():
    sql = "SELECT '雪', NOW() WHERE $1"
    assert instrument_statement(sql, shifts_clock=False) == sql
    assert instrument_statement(sql, shifts_clock=True) == "SELECT '雪', writeskew.now() WHERE $1"


@pytest.mark.parametrize(
    ("statement", "expected_count"),
    [
        ("CREATE VIEW v AS SELECT now()", 0),
        ("EXECUTE 'CREATE VIEW v AS SELECT now()'", 0),
        ("EXECUTE format('SELECT now(), %L', 'now()')", 1),
        ("EXECUTE $q$SELECT now() FROM $q$ || name || ' WHERE at < now()'", 2),
        ("RAISE NOTICE 'now() %', now()", 1),
    ],
)
def test_clock_is_redirected_in_the_queries_of_a_block(statement, expected_count):
    instrumented = instrument_statement(f"DO $$ BEGIN {statement}; END $$", shifts_clock=True)
    assert instrumented.count("writeskew.now()") == expected_count


@pytest.mark.parametrize(
    ("sql", "has_pause"),
    [
        ("SELECT * FROM t FOR UPDATE;", True),
        ("SELECT * FROM a, b FOR UPDATE OF a FOR KEY SHARE OF b NOWAIT", True),
        ("DELETE FROM t WHERE id = ANY (ARRAY(SELECT id FROM t FOR UPDATE))", True),
        ("INSERT INTO t VALUES ((SELECT id FROM u FOR SHARE))", True),
        ("(SELECT * FROM t) FOR UPDATE", True),
        ("(SELECT * FROM t FOR UPDATE) LIMIT 1", True),
        ("SELECT * FROM t", False),
        ("INSERT INTO t SELECT * FROM u FOR UPDATE", False),
        ("DECLARE c NO SCROLL CURSOR WITHOUT HOLD FOR SELECT * FROM t FOR UPDATE", True),
        ("DECLARE c CURSOR WITH HOLD FOR SELECT * FROM t FOR UPDATE", False),
        ("DO $$ DECLARE c SCROLL CURSOR FOR TABLE t FOR UPDATE; BEGIN OPEN c; END $$", False),
        ("DECLARE c CURSOR FOR SELECT count(*) FROM (TABLE t FOR UPDATE) l", True),
        ("DO $$ BEGIN EXECUTE format('SELECT %L FROM t FOR UPDATE', 1); END $$", True),
        ("CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'TABLE t FOR UPDATE'", True),
    ],
)
def test_locking_select_pauses_after_each_row(sql, has_pause):
    assert ("pause_after_lock" in instrument_statement(sql, shifts_clock=False)) is has_pause
    assert len(pgparse.parse(instrument_statement(sql, shifts_clock=True))) == 1


@pytest.mark.parametrize(
    ("sql", "redirected_count"),
    [
        ("SELECT pg_locks.pid, to_json(pg_locks), pg_locks FROM pg_locks", 1),
        ('SELECT 1 FROM t JOIN u ON (t.a = u.a), "pg_locks" ORDER BY 1, pg_locks', 1),
        ("SELECT pg_catalog.pg_locks.pid FROM (pg_catalog.pg_locks JOIN t USING (pid))", 2),
        ("DELETE FROM t USING pg_locks l WHERE l.pid = t.pid", 1),
        ("WITH pg_locks AS (TABLE pg_catalog.pg_locks) SELECT FROM pg_locks", 1),
        ("SELECT 'pg_locks' FROM public.pg_locks", 0),
    ],
)
def test_pg_locks_is_redirected_only_as_the_system_view(sql, redirected_count):
    rewritten = instrument_statement(sql, shifts_clock=False)
    assert rewritten.count("writeskew.pg_locks") == redirected_count
