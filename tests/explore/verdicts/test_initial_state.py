"""Every execution starts from the same state, whatever the previous one has changed."""

import pytest
from psycopg.conninfo import make_conninfo

READ_AROUND_CHANGE = """
    -- @setup
    CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE seen (n bigint); {setup}
    -- @session clear
    BEGIN; {change}; COMMIT;
    -- @session read
    INSERT INTO seen SELECT count(*) FROM t;
    -- @observe
    SELECT n FROM seen;
"""
BOTH_COUNTS = [[["0"]], [["1"]]]


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE t",
        "DROP TABLE t; CREATE TABLE t (n int)",
        "DO $$ BEGIN EXECUTE 'TRUN' || lower('CATE t'); END $$",
        "SET session_replication_role = replica; DELETE FROM t",
    ],
)
def test_change_that_fires_no_row_trigger_is_undone(explore, change):
    result = explore(READ_AROUND_CHANGE.format(setup="", change=change))
    assert (result["observed"], result["errors"]) == (BOTH_COUNTS, [])


def test_rows_are_restored_under_the_replica_role_of_the_dsn(explore, postgres_dsn):
    dsn = make_conninfo(postgres_dsn, options="-c session_replication_role=replica")
    result = explore(READ_AROUND_CHANGE.format(setup="", change="DELETE FROM t"), dsn)
    assert (result["observed"], result["stop_reason"]) == (BOTH_COUNTS, None)


def test_event_trigger_does_not_see_the_instrumentation(explore):
    setup = """
    CREATE FUNCTION log_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
      INSERT INTO public.t VALUES (2); END $$;
    CREATE EVENT TRIGGER log_ddl ON ddl_command_end EXECUTE FUNCTION log_ddl();"""
    result = explore(READ_AROUND_CHANGE.format(setup=setup, change="DELETE FROM t"))
    assert (result["observed"], result["stop_reason"]) == (BOTH_COUNTS, None)


def test_cached_sequence_values_are_discarded(explore):
    result = explore("""
        -- @setup
        CREATE SEQUENCE ids CACHE 10; CREATE TABLE t (id bigint, copy int);
        -- @session add copies=2
        INSERT INTO t VALUES (nextval('ids'), :copy);
        -- @observe
        SELECT id FROM t ORDER BY copy;
    """)
    assert result["observed"] == [[["1"], ["11"]], [["11"], ["1"]]]


def test_rows_that_a_function_changes_with_triggers_disabled_are_restored(explore):
    result = explore("""
        -- @setup
        CREATE TABLE t AS SELECT 0 AS n;
        CREATE FUNCTION store(v int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
          ALTER TABLE t DISABLE TRIGGER USER; UPDATE t SET n = v; ALTER TABLE t ENABLE TRIGGER USER;
        END $$;
        -- @session add copies=2
        SELECT n FROM t \\gset
        SELECT store(:n + 1);
        -- @finally
        SELECT n >= 2 FROM t;
    """)
    assert result["verdict"] == "unsafe"


def test_custom_setting_is_missing_at_the_start_of_each_execution(explore):
    result = explore("""
        -- @setup
        CREATE TABLE log (author int DEFAULT current_setting('app.author', true)::int);
        -- @session write copies=2
        INSERT INTO log DEFAULT VALUES;
        BEGIN; SET LOCAL app.author = 1; INSERT INTO log DEFAULT VALUES; COMMIT;
    """)
    assert result["verdict"] == "safe"


@pytest.mark.parametrize("choice", ["LIMIT 1", "ORDER BY runs LIMIT 1"])
def test_first_row_of_a_large_table_is_the_same_in_each_execution(explore, choice):
    result = explore(f"""
        -- @setup
        CREATE TABLE jobs AS SELECT id, 0 AS runs FROM generate_series(1, 2000) id;
        -- @session worker
        SELECT id FROM jobs WHERE runs = 0 {choice} \\gset
        UPDATE jobs SET runs = runs + 1 WHERE id = :id;
        -- @session by_hand
        UPDATE jobs SET runs = runs + 1 WHERE id = 1 AND runs = 0;
        -- @invariant
        SELECT max(runs) <= 1 FROM jobs;
    """)
    assert result["verdict"] == "unsafe"


def test_deleted_row_returns_to_its_physical_position(explore):
    result = explore("""
        -- @setup
        CREATE TABLE t AS SELECT generate_series(1, 2000) AS id; CREATE TABLE seen (id int);
        -- @session remove
        DELETE FROM t WHERE id = 1;
        -- @session read
        INSERT INTO seen SELECT id FROM t LIMIT 1;
        -- @observe
        SELECT id FROM seen;
    """)
    assert result["observed"] == [[["1"]], [["2"]]]
