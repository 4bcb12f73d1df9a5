"""A routine's loop whose iterations change nothing is a wait, and any other is run to its end."""

import pytest

RACE = """
    -- @setup
    CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0);
    CREATE FUNCTION increment() RETURNS void LANGUAGE plpgsql AS $$
    DECLARE v int := 0; is_locked bool; BEGIN
        {loop}
        SELECT n INTO v FROM t WHERE id = 1; UPDATE t SET n = v + 1 WHERE id = 1;
    END $$;
    -- @session add copies=2 allow=57014
    SET statement_timeout = '{timeout}';
    SELECT increment();
    -- @finally
    SELECT n = 2 FROM t;
"""
POLL_LOCK = "WHILE NOT pg_try_advisory_xact_lock(1) LOOP END LOOP;"


@pytest.mark.parametrize(
    ("loop", "timeout", "verdict"),
    [
        (f"SET LOCAL work_mem = 64; FOR i IN 1..2 LOOP {POLL_LOCK} END LOOP;", "0", "safe"),
        (
            "LOOP SELECT pg_try_advisory_lock(1) INTO is_locked; EXIT WHEN is_locked; END LOOP;",
            "0",
            "safe",
        ),
        (
            "LOOP v := v + 1; EXIT WHEN pg_try_advisory_xact_lock(1) OR v > 3; END LOOP;",
            "0",
            "unsafe",
        ),
        (POLL_LOCK, "1h", "unsafe"),
        ("WHILE (SELECT n FROM t) = 0 LOOP PERFORM pg_sleep(0); END LOOP;", "0", "fails"),
    ],
    ids=["repeated loop", "result in a variable", "retry limit", "timeout", "endless"],
)
def test_polling_loop_gets_a_verdict(explore, loop, timeout, verdict):
    assert explore(RACE.format(loop=loop, timeout=timeout))["verdict"] == verdict
