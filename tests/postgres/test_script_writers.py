"""The script writers on hand-made scripts that hold users' own SQL, followed on a real server."""

import subprocess
from dataclasses import replace

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.postgres.test_exports import execute_psql_script, run_tester
from writeskew.postgres.cluster import find_binaries
from writeskew.render.brace_escaping import escape_closing_braces
from writeskew.render.isolationtester import format_isolationtester_spec
from writeskew.render.psql import format_psql_script
from writeskew.render.script_steps import UnscriptableError
from writeskew.render.statement_text import format_statement_result
from writeskew.trace.events import Actor, Event, EventKind, Trace
from writeskew.trace.script import ClosingQuery, Script
from writeskew.trace.statement_result import StatementResult
from writeskew.trace.verdict import Verdict

SETUP = [
    "SELECT pg_catalog.set_config('search_path', '', false);",
    "CREATE TABLE public.wallets (id int PRIMARY KEY, tags text[] DEFAULT '{a}') -- a {note}",
    "CREATE INDEX CONCURRENTLY ON public.wallets (tags)",
    "CREATE FUNCTION public.empty() RETURNS text[] LANGUAGE sql AS $f$\n SELECT '{}'::text[];\n$f$",
    "INSERT INTO public.wallets VALUES (1), (2)",
]
CLEANUP = ["DROP TABLE wallets", "DROP FUNCTION empty"]
ACTORS = {0: Actor("setup"), 1: Actor('返金 "}\n\\! echo'), 2: Actor("idle")}
BEGUN, UPDATED = StatementResult("BEGIN"), StatementResult("UPDATE 1", row_count=1)
COPY = "COPY public.wallets (id) FROM stdin;\n3\n\\."


def build_update_sql(wallet):
    return f"UPDATE wallets /* }} */\nSET tags = empty() || '{{b}}' WHERE id = {wallet} -- why"


DEADLOCK = [
    (0, EventKind.STATEMENT, "BEGIN;", BEGUN),
    (1, EventKind.STATEMENT, "begin", BEGUN),
    (0, EventKind.STATEMENT, build_update_sql(1), UPDATED),
    (1, EventKind.STATEMENT, build_update_sql(2), UPDATED),
    (0, EventKind.WAIT, build_update_sql(2), None),
    (1, EventKind.WAIT, build_update_sql(1), None),
    (
        1,
        EventKind.ERROR,
        build_update_sql(1),
        StatementResult(sqlstate="40P01", message="deadlock detected"),
    ),
    (0, EventKind.STATEMENT, build_update_sql(2), UPDATED),
    (1, EventKind.ROLLBACK, "ROLLBACK", StatementResult("ROLLBACK")),
    (1, EventKind.RETRY, "", None),
    (0, EventKind.COMMIT, "COMMIT", StatementResult("COMMIT")),
]


def build_script(steps, tags):
    events = [
        Event(seq, actor, kind, sql=sql, line=seq, result=result)
        for seq, (actor, kind, sql, result) in enumerate(steps, 1)
    ]
    result = StatementResult(columns=("tags",), rows=((tags,),))
    final_queries = [ClosingQuery("At the end.", "SELECT tags FROM wallets WHERE id = 2", result)]
    trace = Trace(ACTORS, events, Verdict.FAILS, "A deadlock.")
    return Script(trace, setup=SETUP, final_queries=final_queries, cleanup=CLEANUP)


@pytest.fixture(scope="module")
def connection(postgres_dsn):
    with psycopg.connect(postgres_dsn, autocommit=True) as connected:
        yield connected


def test_isolationtester_spec_reproduces_deadlock(postgres_dsn):
    output = run_tester(format_isolationtester_spec(build_script(DEADLOCK, "{b}")), postgres_dsn)
    assert output.count("<waiting ...>") == 2
    assert output.count("ERROR:") == output.count("ERROR:  canceling statement") == 1
    assert output.rstrip().endswith("{b} \n(1 row)")


def test_psql_script_reproduces_deadlock(postgres_dsn):
    script = replace(build_script(DEADLOCK, "{b}"), setup=[*SETUP[:2], *SETUP[3:]])
    assert execute_psql_script(format_psql_script(script), postgres_dsn)[-1] == "tags = {b}"


def test_trace_ending_in_wait_terminates_and_cleans_up(postgres_dsn, connection):
    output = run_tester(
        format_isolationtester_spec(build_script(DEADLOCK[:5], "{a}")), postgres_dsn
    )
    assert "{a}" in output
    assert connection.execute("SELECT to_regclass('wallets')").fetchone() == (None,)


def test_copy_in_setup_works_in_psql_and_is_rejected_for_isolationtester(postgres_dsn):
    script = replace(build_script([], "{a}"), setup=[*SETUP, COPY])
    script = replace(
        script, final_queries=[ClosingQuery("", "SELECT sum(id) FROM wallets", StatementResult())]
    )
    psql = [find_binaries() / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", postgres_dsn]
    done = subprocess.run(
        psql, input=format_psql_script(script), capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["6"]
    with pytest.raises(UnscriptableError, match="--inserts"):
        format_isolationtester_spec(script)


def assert_equivalent_without_braces(connection, sql):
    escaped_sql = escape_closing_braces(sql)
    assert "}" not in escaped_sql
    before, after = connection.execute(sql), connection.execute(escaped_sql)
    assert (repr(before.description), before.fetchall()) == (repr(after.description), list(after))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT jsonb'{\"a\": {}}', name'}'",
        r"SELECT E'\}\\}\'}', e'}1'",
        "SELECT 'a\\' -- it's }\n  '\\}'",
        "SELECT E'a'\n'\\'}'",
        "SELECT /* a /* ' */ } */ '}' AS a$b$, $b$ $$}'\\ $b$",
    ],
)
def test_brace_escaping_preserves_results(connection, sql):
    assert_equivalent_without_braces(connection, sql)


@given(st.text("}{'\"\\$-/*;\n e1é", min_size=1, max_size=12))
def test_brace_escaping_preserves_any_quoted_text(connection, text):
    plain, name = text.replace("'", "''"), text.replace('"', '""')
    escaped = plain.replace("\\", "\\\\")
    assert_equivalent_without_braces(
        connection, f"SELECT '{plain}', E'{escaped}', $q${text}$q$ \"{name}\""
    )


@pytest.mark.parametrize("sql", ["SELECT U&'}'", "SELECT N'}'", "SELECT }"])
def test_unescapable_brace_is_rejected(sql):
    with pytest.raises(UnscriptableError, match="closing brace"):
        escape_closing_braces(sql)


@pytest.mark.parametrize(
    ("result", "expected_text"),
    [
        (StatementResult("SET"), "no error"),
        (StatementResult("UPDATE 0", row_count=0), "0 rows"),
        (StatementResult("SELECT 1", ("a", "b"), ((None, ""),), 1), "a = NULL, b = ''"),
        (StatementResult("SELECT 9", ("a",), (("1",), ("2",)), 9), "9 rows: a = 1; a = 2; ..."),
        (StatementResult(sqlstate="23505", message="duplicate key"), "ERROR 23505 duplicate key"),
    ],
)
def test_expectation_is_formatted_from_result(result, expected_text):
    assert format_statement_result(result) == expected_text
