"""Crashes, lost replies, effects and stalls."""

import pytest

INSERT_ONCE = """
    -- @setup
    CREATE TABLE payments (key text {constraint});
    -- @session pay {options}
    INSERT INTO payments VALUES ('order-1') ON CONFLICT DO NOTHING;
    -- @finally
    SELECT count(*) = 1 FROM payments;
"""

LEASE = """
    -- @setup
    CREATE TABLE jobs (id int PRIMARY KEY, lease interval, lease_seconds int, until timestamptz);
    INSERT INTO jobs VALUES (1, '45 s', 50, NULL); CREATE TABLE runs ();
    {setup}
    -- @session worker copies=2 {options}
    UPDATE jobs SET until = {expiry} WHERE id = 1 AND (until IS NULL OR until < now());
    INSERT INTO runs SELECT WHERE :ROW_COUNT = 1;
    -- @invariant
    SELECT count(*) <= 1 FROM runs;
"""


def get_steps(result, kind):
    return [step for step in result["counterexample"]["steps"] if step["kind"] == kind]


@pytest.mark.parametrize(
    ("constraint", "options", "verdict", "schedule"),
    [
        ("", "", "safe", None),
        ("", "crashes=1", "unsafe", "1 1:lost_reply 1 1"),
        ("UNIQUE", "crashes=2", "safe", None),
    ],
)
def test_lost_reply_repeats_an_insert(explore, constraint, options, verdict, schedule):
    result = explore(INSERT_ONCE.format(constraint=constraint, options=options))
    assert (result["verdict"], result["order"]) == (verdict, schedule)


def test_schedule_with_a_lost_reply_replays(explore):
    race = INSERT_ONCE.format(constraint="", options="crashes=1")
    assert explore(race, schedule="1 1:lost_reply")["verdict"] == "unsafe"


def test_crash_between_two_commits_restarts_the_session(explore):
    result = explore("""
        -- @setup
        CREATE TABLE debits (); CREATE TABLE credits ();
        -- @session transfer crashes=1
        INSERT INTO debits SELECT WHERE NOT EXISTS (TABLE debits);
        INSERT INTO credits SELECT WHERE :ROW_COUNT = 1;
        -- @finally
        SELECT count(*) = 1 FROM credits;
    """)
    assert (result["verdict"], len(get_steps(result, "crash"))) == ("unsafe", 1)


def test_crash_that_the_violation_does_not_need_is_left_out(explore):
    result = explore("""
        -- @setup
        CREATE TABLE t ();
        -- @session add copies=2 crashes=1
        INSERT INTO t SELECT WHERE NOT EXISTS (TABLE t);
        -- @invariant
        SELECT count(*) <= 1 FROM t;
    """)
    assert (result["verdict"], get_steps(result, "crash")) == ("unsafe", [])


@pytest.mark.parametrize(("key", "expected_count"), [("NULL", "2"), ("'order-1'", "1")])
def test_effect_survives_a_rollback_and_its_key_drops_a_repeat(explore, key, expected_count):
    result = explore(f"""
        -- @setup
        -- @session send copies=2
        BEGIN; SELECT writeskew.record_effect('email', {key}); ROLLBACK;
        -- @observe
        SELECT count(*) FROM writeskew.effects;
    """)
    assert result["observed"] == [[[expected_count]]]


@pytest.mark.parametrize(
    ("setup", "expiry", "expected_seconds"),
    [
        ("", "now() + interval '30 s'", "31"),
        ("", "now() + lease", "46"),
        ("", "now() + make_interval(secs => lease_seconds)", "51"),
        ("ALTER TABLE jobs ALTER until SET DEFAULT now() + interval '20 s';", "DEFAULT", "21"),
        ("CREATE VIEW expiry AS SELECT now() + interval '25 s';", "(TABLE expiry)", "26"),
        (
            "CREATE FUNCTION expiry(s int DEFAULT 60) RETURNS timestamptz STABLE"
            " RETURN now() + s * interval '1 s';",
            "greatest(expiry(), expiry(s => 70))",
            "71",
        ),
        ("", "now() + (SELECT max(lease) FROM jobs)", "86,401"),
    ],
)
def test_default_stall_outlasts_the_lease(explore, setup, expiry, expected_seconds):
    result = explore(LEASE.format(setup=setup, expiry=expiry, options=""))
    (stall,) = get_steps(result, "stall")
    assert (result["verdict"], stall["note"].split()[0]) == ("unsafe", expected_seconds)


@pytest.mark.parametrize(("stall", "verdict"), [("0", "safe"), ("10min", "safe"), ("2h", "unsafe")])
def test_max_stall_replaces_the_default(explore, stall, verdict):
    race = LEASE.format(setup="", expiry="now() + interval '1 hour'", options=f"max_stall={stall}")
    assert explore(race)["verdict"] == verdict
