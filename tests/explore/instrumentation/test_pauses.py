import psycopg
import pytest

from writeskew.explore.instrumentation.notices import (
    PauseKind,
    PauseNotice,
    RowNotice,
    VariableValue,
)
from writeskew.sql.plpgsql import parse_routine
from writeskew.sql.rewrite import instrument_statement

pytestmark = pytest.mark.all_versions

ACCOUNTS = """
CREATE TABLE accounts (id int PRIMARY KEY, balance int, rate numeric DEFAULT 1.0);
INSERT INTO accounts VALUES (1, 10), (2, 20), (3, 30);
"""


def instrument_sql(sql):
    return instrument_statement(sql, shifts_clock=True)


def get_locked_ids(harness):
    unlocked = "SELECT id FROM accounts FOR UPDATE SKIP LOCKED"
    rows = harness.connection.run(f"SELECT id FROM accounts WHERE id NOT IN ({unlocked})")
    return sorted(int(account_id) for (account_id,) in rows)


def get_pause_lines(pauses, routine):
    return [
        routine.statements[pause.statement_index].line
        for pause in pauses
        if pause.kind is PauseKind.ROUTINE_STATEMENT
    ]


@pytest.mark.parametrize(
    ("declaration", "statement", "expected"),
    [
        ("k int8 := 2", "PERFORM FROM accounts WHERE id = k", [VariableValue("int", "2")]),
        ("k int", "PERFORM FROM accounts WHERE id = k", [None]),
        ("k float := 2", "PERFORM FROM accounts WHERE id = k", [None]),
        ("k text := ' 雪'", "INSERT INTO names VALUES (k)", [VariableValue("text", " 雪")]),
        ("k text COLLATE \"C\" := ''", "DELETE FROM names WHERE name = k", [None]),
        ("k json := '1'", "INSERT INTO names VALUES (k)", [None]),
        (
            "r record := accounts FROM accounts WHERE id = 3",
            "PERFORM FROM accounts WHERE id = r.id",
            [VariableValue("int", "3")],
        ),
        ("k int", "PERFORM FROM accounts a, accounts b WHERE a.id = b.id", []),
        ("k int", "PERFORM FROM accounts a, accounts Ж WHERE a.id = Ж.id", []),
        (
            "k int",
            "DECLARE balance int; BEGIN END; PERFORM FROM accounts WHERE id = balance",
            [],
        ),
        (
            "k int",
            "CREATE RULE r AS ON DELETE TO accounts DO INSERT INTO names VALUES (old.id)",
            [],
        ),
        ("k int := 2", "FOR k IN SELECT id FROM accounts WHERE id = k LOOP END LOOP", []),
    ],
)
def test_pause_reports_the_variables_that_choose_rows(harness, declaration, statement, expected):
    harness.install(f"{ACCOUNTS} CREATE TABLE names (name text)")
    backend = harness.connect()
    block = f"DO $$ DECLARE {declaration}; BEGIN {statement}; END $$"
    pauses = backend.collect_pauses(instrument_sql(block))
    assert backend.results[0].get("tag") == b"DO", backend.results
    assert [value for pause in pauses for value in pause.variables] == expected


def test_unassigned_record_in_a_filter_gives_its_usual_error(harness):
    harness.install(ACCOUNTS)
    backend = harness.connect()
    block = "DO $$ DECLARE r record; BEGIN PERFORM FROM accounts WHERE id = r.id; END $$"
    errors = []
    for sql in (block, instrument_sql(block)):
        backend.collect_pauses(sql)
        errors.append({**backend.results[0], "context": ""})
    assert errors[0] == errors[1]
    assert errors[0]["sqlstate"] == "55000"


def test_writes_pause_and_report_their_rows(harness):
    harness.install(ACCOUNTS)
    oid, backend = harness.get_oid("accounts"), harness.connect()
    pauses = backend.collect_pauses(
        "INSERT INTO accounts VALUES (4, NULL); UPDATE accounts SET balance = 5 WHERE id = 4;"
        "DELETE FROM accounts WHERE id = 4"
    )
    inserted, updated = {"id": "4", "balance": None}, {"id": "4", "balance": "5"}
    snapshot = PauseNotice(PauseKind.SNAPSHOT, relation_oid=oid)
    assert pauses == [
        snapshot,
        PauseNotice(PauseKind.BEFORE_ROW_WRITE, relation_oid=oid, row=inserted),
        snapshot,
        PauseNotice(PauseKind.BEFORE_ROW_WRITE, relation_oid=oid, row=updated),
        PauseNotice(PauseKind.AFTER_ROW_UPDATE),
        snapshot,
        PauseNotice(PauseKind.AFTER_ROW_LOCK, relation_oid=oid, row=updated),
    ]
    assert backend.notices == [
        RowNotice(oid, None, inserted),
        RowNotice(oid, inserted, updated),
        RowNotice(oid, updated, None),
    ]


@pytest.mark.parametrize(
    ("sql", "expected_locks"),
    [
        ("UPDATE accounts SET balance = 0", [[], [], [1], [1], [1, 2], [1, 2], [1, 2, 3]]),
        ("DELETE FROM accounts", [[], [1], [1, 2], [1, 2, 3]]),
        ("SELECT 1 FROM accounts ORDER BY id DESC FOR UPDATE", [[], [3], [2, 3], [1, 2, 3]]),
        ("SELECT id FROM accounts ORDER BY id FOR SHARE LIMIT 1 -- comment", [[], [1]]),
        ("SELECT id FROM accounts WHERE false FOR UPDATE;", [[]]),
        (
            "WITH batch AS (SELECT id FROM accounts LIMIT 2 FOR UPDATE) SELECT count(*) FROM batch",
            [[], [1], [1, 2]],
        ),
    ],
)
def test_rows_are_locked_one_at_a_time(harness, sql, expected_locks):
    harness.install(ACCOUNTS)
    backend = harness.connect()
    harness.gate.enable(backend.pid)
    backend.send(instrument_sql(sql))
    locks = []
    while backend.wait_for_pause():
        locks.append(get_locked_ids(harness))
        harness.gate.resume(backend.pid)
    assert locks == expected_locks


def test_locking_select_reports_unambiguous_output_columns(harness):
    harness.install(ACCOUNTS)
    sql = "SELECT id, true AS flag, 1 AS x, 2 AS x, ARRAY[1] FROM accounts WHERE id = 2 FOR UPDATE"
    assert harness.connect().collect_pauses(instrument_sql(sql)) == [
        PauseNotice(PauseKind.SNAPSHOT),
        PauseNotice(PauseKind.AFTER_ROW_LOCK, row={"id": "2", "flag": "true"}),
    ]


def test_advisory_locks_pause_with_their_keys(harness):
    harness.install(ACCOUNTS)
    sql = """SELECT pg_advisory_lock(42), pg_catalog.pg_try_advisory_xact_lock(1, (SELECT 2)),
             pg_advisory_lock(NULL), pg_advisory_unlock('42')"""
    pauses = harness.connect().collect_pauses(instrument_sql(sql))
    assert pauses == [
        PauseNotice(PauseKind.BEFORE_ADVISORY_LOCK, lock_key=key) for key in ("42", "1,2", "42")
    ]


def test_routine_pauses_only_before_database_access(harness):
    harness.install(f"""{ACCOUNTS}
CREATE FUNCTION visit() RETURNS int LANGUAGE plpgsql AS $$
DECLARE x int := 0;
    total int := (SELECT count(*) FROM accounts);
BEGIN
    x := abs(x) + 1;
    IF x = 0 THEN NULL;
    ELSIF EXISTS (SELECT FROM accounts) THEN NULL; END IF;
    CASE x WHEN 0 THEN NULL;
    WHEN (SELECT min(id) FROM accounts) THEN NULL; END CASE;
    WHILE x <= (SELECT max(id) FROM accounts) LOOP
        x := x + 1;
        CONTINUE WHEN x = 2;
        IF x = 3 THEN CONTINUE; END IF;
    END LOOP;
    EXECUTE 'SELECT ' || x;
    RETURN x;
END $$""")
    oid = harness.get_oid("visit", "regproc")
    *pauses, last = harness.connect().collect_pauses("SELECT visit()")
    assert last.kind is PauseKind.BEFORE_RETURN
    assert {pause.routine_oid for pause in pauses} == {oid}
    routine = harness.instrumentation.routines[oid]
    assert get_pause_lines(pauses, routine) == [3, 7, 9, 10, 10, 10, 10, 15]


@pytest.mark.parametrize(
    ("body", "expected_pause_count"),
    [
        ("AS 'SELECT 1 FROM accounts; SELECT 2 FROM accounts'", 2),
        ("BEGIN ATOMIC SELECT 1 FROM accounts; SELECT 2 FROM accounts; END", 2),
        ("RETURN (SELECT min(id) FROM accounts)", 1),
        ("RETURN random()", 0),
        ("STABLE AS 'SELECT 1 FROM accounts'", 0),
    ],
)
def test_sql_function_pauses(harness, body, expected_pause_count):
    harness.install(f"{ACCOUNTS} CREATE FUNCTION visit() RETURNS int LANGUAGE sql {body}")
    pauses = harness.connect().collect_pauses("SELECT visit()")
    expected = [(PauseKind.ROUTINE_STATEMENT, index) for index in range(expected_pause_count)]
    expected += [(PauseKind.BEFORE_RETURN, 0)] * bool(expected)
    assert [(pause.kind, pause.statement_index) for pause in pauses] == expected


def test_do_block_pauses_around_commit_and_at_its_end(harness):
    harness.install(ACCOUNTS)
    sql = """DO $$ BEGIN
        PERFORM FROM accounts;
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;
        PERFORM FROM accounts;
    END $$"""
    backend = harness.connect()
    pauses = backend.collect_pauses(instrument_sql(sql))
    assert backend.results[0]["tag"] == b"DO"
    assert get_pause_lines(pauses, parse_routine(sql)) == [2, 3, 3, 5, 6]


def test_lock_after_a_conditional_commit_has_a_pause(harness):
    harness.install(ACCOUNTS)
    sql = "DO $$ BEGIN IF false THEN COMMIT; END IF;\nLOCK TABLE accounts;\nEND $$"
    pauses = harness.connect().collect_pauses(instrument_sql(sql))
    assert get_pause_lines(pauses, parse_routine(sql)) == [2, 3]


def test_pause_after_commit_precedes_the_next_snapshot(harness):
    harness.install(ACCOUNTS)
    backend = harness.connect()
    backend.connection.execute("SET default_transaction_isolation = 'repeatable read'")
    harness.gate.enable(backend.pid)
    backend.send(
        instrument_sql("DO $$ BEGIN COMMIT; RAISE INFO '%', count(*) FROM accounts; END $$")
    )
    assert backend.wait_for_pause()
    harness.gate.resume(backend.pid)
    assert backend.wait_for_pause()
    harness.connection.run("DELETE FROM accounts")
    harness.gate.disable(backend.pid)
    assert backend.wait_for_pause() is None
    assert backend.user_notices == ["0"]


@pytest.mark.parametrize(
    "template", ["{}", "UPDATE accounts SET rate = 2 WHERE id IN ({}) RETURNING id"]
)
def test_locking_select_keeps_its_snapshot_and_rechecks_rows(harness, template):
    harness.install(ACCOUNTS)
    backend = harness.connect()
    harness.gate.enable(backend.pid)
    backend.send(
        instrument_sql(template.format("SELECT id FROM accounts WHERE balance > 15 FOR UPDATE"))
    )
    assert backend.wait_for_pause().kind is PauseKind.SNAPSHOT
    harness.connection.run("UPDATE accounts SET balance = (ARRAY[99, 0, 99])[id]")
    harness.gate.disable(backend.pid)
    assert backend.wait_for_pause() is None
    assert backend.results[0]["rows"] == [[b"3"]]


def test_gate_holds_every_one_of_many_consecutive_pauses(harness):
    harness.install(ACCOUNTS)
    backend = harness.connect()
    pauses = backend.collect_pauses("INSERT INTO accounts SELECT generate_series(4, 503)")
    assert [pause.row["id"] for pause in pauses[1:]] == [str(i) for i in range(4, 504)]


def test_disable_releases_a_paused_backend(harness):
    harness.install(ACCOUNTS)
    backend = harness.connect()
    harness.gate.enable(backend.pid)
    harness.gate.enable(backend.pid)
    backend.send("DELETE FROM accounts")
    assert backend.wait_for_pause()
    harness.gate.disable_all()
    assert backend.wait_for_pause() is None
    assert len(backend.notices) == 3


def test_cancel_leaves_no_lock(harness):
    harness.install(ACCOUNTS)
    backend = harness.connect()
    for _ in range(10):
        harness.gate.enable(backend.pid)
        backend.send("UPDATE accounts SET balance = 0 WHERE false; SELECT pg_sleep(30)")
        assert backend.wait_for_pause()
        backend.connection.cancel_safe()
        harness.gate.disable(backend.pid)
        assert backend.wait_for_pause() is None
        assert backend.results[-1]["sqlstate"] == psycopg.errors.QueryCanceled.sqlstate
        locks = f"SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = {backend.pid}"
        assert harness.connection.run(locks) == ()


def test_pauses_ignore_the_settings_of_the_session(harness):
    harness.install("CREATE TABLE notes (body text); INSERT INTO notes VALUES ('雪')")
    backend = harness.connect()
    backend.connection.execute(
        "SET search_path = ''; SET lock_timeout = 1; SET client_min_messages = error;"
        "SET client_encoding = LATIN1"
    )
    harness.gate.enable(backend.pid)
    backend.send("DELETE FROM public.notes")
    assert backend.wait_for_pause()
    harness.connection.run("SELECT pg_sleep(0.05)")
    harness.gate.resume(backend.pid)
    assert backend.wait_for_pause().row == {"body": "雪"}
    harness.gate.resume(backend.pid)
    assert backend.wait_for_pause() is None
    assert backend.results[0]["tag"] == b"DELETE 1"
    assert backend.connection.info.parameter_status("client_encoding") == "LATIN1"
