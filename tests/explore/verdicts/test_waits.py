"""Deadlocks, timeouts and other waits, and the sessions' options for their errors."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

DEADLOCK = """
    -- @setup
    CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0);
    -- @session up {up}
    BEGIN; UPDATE t SET n = n + 1 WHERE id = 1; UPDATE t SET n = n + 1 WHERE id = 2; COMMIT;
    -- @session down {down}
    BEGIN; UPDATE t SET n = n + 1 WHERE id = 2; UPDATE t SET n = n + 1 WHERE id = 1; COMMIT;
"""

IGNORED_TIMEOUT = """
    -- @setup
    CREATE TABLE credits (n int);
    -- @session grant copies=2 catch={sqlstate}
    {setting}
    SELECT pg_advisory_lock(1);
    INSERT INTO credits SELECT 1 WHERE NOT EXISTS (SELECT FROM credits);
    -- @invariant
    SELECT count(*) <= 1 FROM credits;
"""


@pytest.mark.parametrize("options", ["retry=40P01", "allow=40P01"])
def test_handled_deadlock_is_safe_and_listed(explore, options):
    result = explore(DEADLOCK.format(up=options, down=options))
    assert (result["verdict"], result["errors"], result["handled_errors"]) == (
        "safe",
        [],
        ["40P01"],
    )


@pytest.mark.parametrize(("survivor", "victim"), [("up", "down"), ("down", "up")])
def test_each_session_of_a_deadlock_is_tried_as_its_victim(explore, survivor, victim):
    result = explore(DEADLOCK.format(**{survivor: "retry=40P01", victim: ""}))
    assert (result["verdict"], result["errors"]) == ("fails", ["40P01"])
    assert result["counterexample"]["failure"]["session"] == victim
    assert result["counterexample"]["anomaly"] == "deadlock"


def test_cycle_that_the_server_resolves_by_reordering_a_queue_is_no_deadlock(explore):
    result = explore(
        """
        -- @setup
        CREATE TABLE t (); CREATE TABLE log ();
        -- @session a
        BEGIN; SET LOCAL deadlock_timeout = 100;
        LOCK t IN SHARE MODE; SELECT pg_advisory_xact_lock(1); COMMIT;
        -- @session b
        BEGIN; SET LOCAL deadlock_timeout = 100; LOCK t IN EXCLUSIVE MODE; COMMIT;
        -- @session c
        BEGIN; SET LOCAL deadlock_timeout = 100;
        SELECT pg_advisory_xact_lock(1); LOCK t IN SHARE MODE; COMMIT;
    """,
        schedule="1 3 2 3 1",
    )
    assert (result["stop_reason"], result["errors"]) == ("replay_completed", [])


@pytest.mark.parametrize(
    ("setting", "sqlstate"), [("lock_timeout", "55P03"), ("statement_timeout", "57014")]
)
def test_handled_timeout_is_tried_at_every_wait(explore, get_step_kinds, setting, sqlstate):
    result = explore(IGNORED_TIMEOUT.format(sqlstate=sqlstate, setting=f"SET {setting} = '1h';"))
    assert result["verdict"] == "unsafe"
    assert ("grant 2", "error") in get_step_kinds(result)


def test_lock_timeout_comes_from_the_dsn(explore, postgres_dsn):
    race = IGNORED_TIMEOUT.format(sqlstate="55P03", setting="")
    assert explore(race)["verdict"] == "safe"
    dsn = make_conninfo(postgres_dsn, options="-c lock_timeout=1h")
    assert explore(race, dsn)["verdict"] == "unsafe"


def test_lock_timeout_comes_from_the_role(explore, database):
    with psycopg.connect(database, autocommit=True) as admin:
        role = f"{admin.info.dbname}_role"
        admin.execute(
            f"CREATE ROLE {role} LOGIN CREATEDB; ALTER ROLE {role} SET lock_timeout = '1h'"
        )
    race = IGNORED_TIMEOUT.format(sqlstate="55P03", setting="")
    assert explore(race, make_conninfo(database, user=role))["verdict"] == "unsafe"


@pytest.mark.parametrize(("limit", "verdict"), [(1, "safe"), (0, "unsafe")])
def test_invariant_is_deferred_while_a_session_has_locked_its_table(explore, limit, verdict):
    result = explore(f"""
        -- @setup
        CREATE TABLE credits (n int);
        -- @session grant copies=3
        BEGIN; LOCK TABLE credits;
        INSERT INTO credits SELECT 1 WHERE NOT EXISTS (SELECT FROM credits); COMMIT;
        -- @invariant
        SELECT count(*) <= {limit} FROM credits;
    """)
    assert result["verdict"] == verdict


def test_wait_for_a_safe_snapshot_is_a_wait(explore):
    result = explore("""
        -- @setup
        CREATE TABLE t (n int);
        -- @session write
        BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO t VALUES (1); COMMIT;
        -- @session report
        BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY DEFERRABLE; SELECT * FROM t; COMMIT;
    """)
    assert result["verdict"] == "safe"


def test_function_that_a_session_creates_is_preempted(explore):
    result = explore(
        """
        -- @setup
        -- @session up
        CREATE FUNCTION take() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
          PERFORM pg_advisory_xact_lock(1); PERFORM pg_advisory_xact_lock(2); END $$;
        SELECT take();
        -- @session down
        SELECT pg_advisory_xact_lock(2), pg_advisory_xact_lock(1);
    """,
        schedule="1 1 1+ 1+ 1+ 2 1",
    )
    assert result["errors"] == ["40P01"]
