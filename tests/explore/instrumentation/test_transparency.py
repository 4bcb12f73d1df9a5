"""The user's SQL behaves the same in an instrumented database as in a plain one."""

import subprocess
from pathlib import Path

import pytest

from writeskew.explore.instrumentation.effects import install_effects
from writeskew.postgres.cluster import find_binaries
from writeskew.sql.rewrite import instrument_statement

pytestmark = pytest.mark.all_versions

SETUP_SQL = Path(__file__).with_name("routines.sql").read_text()
LOCKS_QUERY = """
SELECT locktype, relation::regclass::text, page, mode, objid, objsubid FROM pg_locks
WHERE pid = pg_backend_pid() AND locktype <> 'object' AND (relation IS NULL OR relation IN (
    SELECT oid FROM pg_class WHERE relnamespace = 'public'::regnamespace
)) -- A partition's BEFORE trigger may take this weaker lock on a parent that is locked already.
AND (relation, mode) IS DISTINCT FROM ('events'::regclass::oid, 'AccessShareLock')
ORDER BY 1, 2, 3, 4, 5
"""
ROW_LOCKS_QUERY = " UNION ALL ".join(
    f"(SELECT '{mode}', id FROM accounts ORDER BY id FOR {mode} SKIP LOCKED)".join(
        ["SELECT * FROM ", " AS unlocked"]
    )
    for mode in ("UPDATE", "NO KEY UPDATE", "SHARE", "KEY SHARE")
)
ROLLED_BACK_STATEMENTS = [
    "SELECT get_diagnostics()",
    "SELECT total, (bounds).* FROM run_loops(0)",
    "SELECT read_cursors()",
    "SELECT return_by_form(form) FROM generate_series(1, 7) form",
    "SELECT return_record(), return_row()::text, return_entry()::text, return_second()",
    "SELECT return_subquery(), * FROM return_literals(), first_account",
    "SELECT withdraw(1, 3), withdraw(2, 4)",
    "SELECT try_withdraw(11)",
    "INSERT INTO entries VALUES (1, 1), (2, 2) RETURNING *",
    "INSERT INTO accounts (balance) VALUES (1) RETURNING lastval(), doubled",
    "INSERT INTO accounts VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET balance = 2 RETURNING *",
    "MERGE INTO accounts USING (VALUES (2)) v (n) ON id = n WHEN MATCHED THEN DELETE",
    "DELETE FROM accounts WHERE id = 3 RETURNING *",
    "UPDATE secrets SET id = id + 2 RETURNING *",
    "SELECT * FROM add_event(3)",
    "SELECT add_event_atomically(13), count_events()",
    "SELECT id, id, 'x', NULL, 1.5::numeric(3, 1), document FROM accounts FOR KEY SHARE OFFSET 1",
    "SELECT FROM accounts ORDER BY balance DESC LIMIT 1 FOR NO KEY UPDATE",
    "(TABLE accounts FOR SHARE)",
    "(SELECT id FROM accounts FOR UPDATE) ORDER BY id DESC LIMIT 1",
    "SELECT * FROM (SELECT * FROM accounts FOR UPDATE) AS locked WHERE id = 2",
    "SELECT (SELECT balance FROM accounts WHERE id = n FOR UPDATE) FROM generate_series(2, 3) n",
    "SELECT EXISTS (SELECT FROM accounts FOR UPDATE)",
    "WITH gone AS (DELETE FROM secrets RETURNING id) SELECT * FROM accounts JOIN gone USING (id)"
    " FOR UPDATE OF accounts",
    "UPDATE accounts SET balance = 0"
    " WHERE id IN (SELECT id FROM accounts ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED)",
    "INSERT INTO events (SELECT '4', NULL FROM accounts WHERE id = 1 FOR UPDATE)",
    "SELECT id FROM accounts WHERE pg_try_advisory_xact_lock(id) AND balance + 0 + 0 > 10",
    "SELECT id FROM accounts WHERE pg_try_advisory_xact_lock(1, id) AND balance > 10",
    "SELECT pg_advisory_xact_lock_shared('5'), * FROM pg_advisory_unlock(6)",
    "SELECT now(), CURRENT_TIMESTAMP(2), LOCALTIMESTAMP, CURRENT_DATE, CURRENT_TIME, LOCALTIME(0),"
    " pg_catalog.clock_timestamp(), statement_timestamp(), timeofday(), 'now'::date LIMIT 0",
    "SELECT pg_current_xact_id(), txid_current() LIMIT 0",
    "CREATE TEMP SEQUENCE s; SELECT nextval('s'), pg_catalog.setval('s', nextval('s'::text) + 9)",
    "SELECT setval(pg_get_serial_sequence('accounts', 'id'), 50, false), nextval(NULL)",
    "INSERT INTO live_leases (id) VALUES (1) RETURNING id",
    "DO $$ DECLARE q text := 'SELECT id FROM accounts'; n int; BEGIN q := q || ' FOR UPDATE;';"
    " EXECUTE 'SELECT now(); ' || q INTO n; GET DIAGNOSTICS n = ROW_COUNT;"
    " RAISE NOTICE '% %', n, FOUND; END $$",
    "DO $$ DECLARE c refcursor; n int; BEGIN"
    " OPEN c FOR EXECUTE 'TABLE entries FOR ' || lower('SHARE');"
    " FETCH c INTO n; RAISE NOTICE '%', n; END $$",
    "DO LANGUAGE plpgsql 'BEGIN RAISE NOTICE ''%'', withdraw(1, 1); END'",
    "CREATE TEMP TABLE copied (LIKE leases INCLUDING ALL); INSERT INTO copied VALUES (1)",
    "INSERT INTO no_columns DEFAULT VALUES; TRUNCATE no_columns",
    "ALTER TABLE entries ALTER amount TYPE int8; ALTER TABLE entries DROP amount",
    "SET TRANSACTION READ ONLY; SELECT count_events()",
]
AUTOCOMMIT_STATEMENTS = [
    "SELECT withdraw(1, 0)",
    "SELECT withdraw(1, 99)",
    *(f"SELECT return_by_form({form})" for form in (0, 8, 9)),
    "INSERT INTO entries VALUES (9, 1)",
    "DO $$ DECLARE a int := (SELECT 1 FROM accounts LIMIT 1);\n b int := a / 0; BEGIN END $$",
    "DO $$ BEGIN\nIF false THEN\nELSIF (SELECT id FROM accounts) THEN END IF; END $$",
    "DO $$ BEGIN\nCASE 9 WHEN (SELECT 1 FROM accounts LIMIT 1) THEN END CASE; END $$",
    "DO $$ BEGIN SELECT 'unterminated; END $$",
    "SELECT now( FROM",
    "DO $$ DECLARE q text; BEGIN EXECUTE q; END $$",
    "DO $$ BEGIN EXECUTE lower('SELECT ''unterminated'); END $$",
    "CALL commit_batches('')",
    "DO $$ DECLARE levels text; BEGIN DELETE FROM events; CALL commit_batches(levels); END $$",
    "UPDATE events SET id = 5 WHERE id = 11 RETURNING tableoid::regclass, *",
    "BEGIN; CALL commit_batches('')",
    "ROLLBACK",
    "TABLE events",
    "SELECT set_config(name, 'on', false) FROM pg_settings"
    " WHERE name IN ('force_parallel_mode', 'debug_parallel_query')",
    "SELECT count_in_parallel(), now() = CURRENT_TIMESTAMP",
    "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0",
    "SET min_parallel_table_scan_size = 0",
    "SELECT count_in_leader() FROM accounts",
]


def observe_statement(backend, sql, is_instrumented):
    backend.user_notices = []
    backend.collect_pauses(instrument_statement(sql, shifts_clock=True) if is_instrumented else sql)
    return backend.results, backend.user_notices


@pytest.fixture
def databases(create_harness):
    plain, instrumented = create_harness(), create_harness()
    plain.connection.run(SETUP_SQL)
    instrumented.install(SETUP_SQL)
    return plain, instrumented


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "SERIALIZABLE"])
def test_results_and_locks_are_unchanged(databases, isolation):
    observations = {sql: [] for sql in ROLLED_BACK_STATEMENTS}
    for is_instrumented, database in enumerate(databases):
        backend = database.connect()
        for sql in ROLLED_BACK_STATEMENTS:
            backend.connection.execute(f"BEGIN ISOLATION LEVEL {isolation}")
            results, notices = observe_statement(backend, sql, is_instrumented)
            assert "sqlstate" not in results[-1], (sql, results)
            locks = backend.connection.execute(LOCKS_QUERY).fetchall()
            row_locks = database.connection.run(ROW_LOCKS_QUERY)
            observations[sql].append((results, notices, locks, row_locks))
            backend.connection.execute("ROLLBACK")
    for sql, (expected, actual) in observations.items():
        assert actual == expected, sql


def test_errors_and_commits_are_unchanged(databases):
    plain, instrumented = (database.connect() for database in databases)
    for sql in AUTOCOMMIT_STATEMENTS:
        expected = observe_statement(plain, sql, is_instrumented=False)
        assert observe_statement(instrumented, sql, is_instrumented=True) == expected, sql


def test_parameter_types_are_inferred_as_before(databases):
    sql = "SELECT pg_advisory_lock($1), pg_advisory_lock($2, $3), $4 FROM accounts WHERE id = $5"
    query = "SELECT parameter_types::text FROM pg_prepared_statements WHERE name = 'probe'"
    prepare = instrument_statement(f"PREPARE probe AS {sql} FOR UPDATE", shifts_clock=True)
    assert databases[1].connection.run(f"{prepare}; {query}") == (
        ("{bigint,integer,integer,text,integer}",),
    )


def dump_schema(database):
    command = [find_binaries() / "pg_dump", "--schema-only", database.dsn]
    lines = subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines()
    return [line for line in lines if not line.startswith("\\")]  # \restrict has a random key.


def test_uninstall_restores_every_definition(harness):
    harness.connection.run(SETUP_SQL)
    install_effects(harness.connection)
    expected = dump_schema(harness)
    for _ in range(2):
        harness.instrumentation.install()
        assert dump_schema(harness) != expected
        harness.instrumentation.uninstall()
        assert dump_schema(harness) == expected
