"""A reduction may leave schedules out, and must never leave a result out."""

import pytest

from tests.batches import create_batches
from tests.explore.differential import compare_races
from tests.explore.random_races import SETUP, generate_race
from writeskew.explore.runtime import postgres_system
from writeskew.explore.search import symmetry
from writeskew.postgres.connection import Connection
from writeskew.postgres.restore import UndoLogRestorer

TABLES = "CREATE TABLE a AS SELECT 3 AS n, 0 AS updates; CREATE TABLE b (n int);"

READ_BESIDE_UPDATE = """
-- @session copy
INSERT INTO b SELECT n FROM a;
-- @session add
UPDATE a SET n = 1;
-- @observe
SELECT sum(n) FROM b;
"""

# The last statement matters only once both updates are committed, in either order.
UPDATE_THEN_COPY = """
-- @session add
UPDATE a SET n = n + 1, updates = updates + 1;
INSERT INTO b SELECT n FROM a WHERE updates = 2;
-- @session double
UPDATE a SET n = n * 2, updates = updates + 1;
-- @observe
SELECT sum(n) FROM b;
"""


@pytest.mark.parametrize("seeds", create_batches(range(90), 30))
def test_reductions_lose_no_result_and_independent_steps_commute(postgres_dsn, seeds):
    races = [generate_race(seed, max_steps=7) for seed in seeds]
    faults = dict(zip(seeds, compare_races(postgres_dsn, SETUP, races, 100), strict=True))
    assert {seed: each for seed, each in faults.items() if each} == {}
    assert sum(each is not None for each in faults.values()) > 10  # About half are too large.


LOCK_ROW = "UPDATE a SET n = n + 1 WHERE id = {};".format
WAITS_THAT_MATTER = {
    "row is replaced": (
        f"{LOCK_ROW(1)} DELETE FROM a WHERE id = 1; INSERT INTO a VALUES (1, 0);",
        LOCK_ROW(1),
    ),
    "key is moved": (
        f"{LOCK_ROW(1)} UPDATE a SET id = id - 1 WHERE id = 1; UPDATE a SET id = 1 WHERE id = 2;",
        LOCK_ROW(1),
    ),
    "lock is kept after a failed recheck": (
        f"{LOCK_ROW(1)} COMMIT; BEGIN; SELECT FROM a WHERE id = 1 FOR UPDATE NOWAIT;",
        "SELECT FROM a WHERE id = 1 AND n = 10 FOR NO KEY UPDATE;",
    ),
    "holder locks the table": (f"{LOCK_ROW(1)} LOCK a;", LOCK_ROW(1)),
    "deadlock": (LOCK_ROW(1) + LOCK_ROW(2), LOCK_ROW(2) + LOCK_ROW(1)),
    "timeout": (LOCK_ROW(1), f"SET LOCAL lock_timeout = '1h'; {LOCK_ROW(1)}"),
    "snapshot": (LOCK_ROW(1), f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {LOCK_ROW(1)}"),
}


@pytest.mark.parametrize("name", WAITS_THAT_MATTER)
def test_wait_that_differs_from_a_later_request_is_explored(postgres_dsn, name):
    sessions = (
        f"-- @session s{index} allow=55P03\nBEGIN; {sql} COMMIT;\n"
        for index, sql in enumerate(WAITS_THAT_MATTER[name])
    )
    race = f"{''.join(sessions)}-- @observe\nSELECT array_agg(a ORDER BY id) FROM a;"
    assert compare_races(postgres_dsn, SETUP, [race]) == [[]]


def test_row_of_exists_is_not_taken_for_a_locked_row(postgres_dsn):
    race = """
-- @session lock
BEGIN; SELECT EXISTS (SELECT FROM a WHERE id = 3 FOR UPDATE);
SELECT n FROM a WHERE id = 3 FOR UPDATE; COMMIT;
-- @session create
INSERT INTO a VALUES (3, 1); BEGIN; UPDATE a SET n = 2 WHERE id = 3; COMMIT;
"""
    tables = "CREATE TABLE a (id int PRIMARY KEY, n int);"
    assert compare_races(postgres_dsn, tables, [race]) == [[]]


def test_locking_select_without_a_row_conflicts_with_no_other(explore):
    result = explore(
        """
        -- @setup
        CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (n int);
        -- @session check copies=3
        BEGIN; SELECT FROM a WHERE id = 1 FOR UPDATE; INSERT INTO b VALUES (:copy); COMMIT;
        -- @finally
        SELECT count(*) = 3 FROM b;
        """
    )
    assert (result["verdict"], result["orders"]) == ("safe", 1)


@pytest.mark.parametrize("inner_savepoint", ["", "SAVEPOINT t;"])
def test_locks_are_released_by_the_error_or_else_by_its_rollback(postgres_dsn, inner_savepoint):
    race = f"""
-- @session fail catch=22012
BEGIN; SAVEPOINT s; SELECT pg_advisory_xact_lock(1);
{inner_savepoint} SELECT 1 / 0; ROLLBACK TO s; COMMIT;
-- @session probe
BEGIN; SELECT pg_try_advisory_xact_lock(1); ROLLBACK;
"""
    assert compare_races(postgres_dsn, TABLES, [race]) == [[]]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n FROM total",
        "INSERT INTO b (parent) VALUES (1)",
        "INSERT INTO e VALUES (1)",
        "INSERT INTO f VALUES (1)",
    ],
    ids=["view", "foreign key", "deferred foreign key", "trigger"],
)
def test_table_lock_is_ordered_with_each_use_of_its_table(postgres_dsn, sql):
    race = f"""
-- @session lock allow=55P03
BEGIN; LOCK a NOWAIT; COMMIT;
-- @session use
BEGIN; {sql}; COMMIT;
"""
    assert compare_races(postgres_dsn, SETUP, [race]) == [[]]


def test_table_lock_hides_no_state_from_an_invariant(explore):
    result = explore(
        """
        -- @setup
        CREATE TABLE a (); CREATE TABLE b ();
        -- @session lock
        BEGIN; LOCK a; SELECT pg_advisory_lock(1); COMMIT;
        -- @session write
        INSERT INTO b DEFAULT VALUES; DELETE FROM b;
        -- @invariant
        SELECT NOT EXISTS (TABLE a UNION ALL TABLE b);
        """
    )
    assert result["verdict"] == "unsafe"


def test_table_lock_commutes_with_statements_on_other_tables(explore):
    race = """
        -- @setup
        CREATE TABLE a (); CREATE TABLE b ();
        -- @session add copies=2
        BEGIN; {} LOCK a; INSERT INTO a DEFAULT VALUES; COMMIT;
        -- @finally
        SELECT count(*) = 2 FROM a;
    """
    short, long = (explore(race.format("TABLE b; " * count)) for count in (1, 4))
    assert long["verdict"] == "safe"
    assert long["orders"] <= short["orders"] + 6


def test_copies_that_queue_for_a_row_take_one_execution_each(explore):
    race = f"-- @setup\n{SETUP}-- @session add copies=6\n{LOCK_ROW(1)}\n-- @finally\nSELECT true;"
    result = explore(race)
    assert (result["verdict"], result["orders"]) == ("safe", 6)


@pytest.mark.parametrize(
    ("race", "owner", "name", "replacement", "fault"),
    [
        (READ_BESIDE_UPDATE, postgres_system, "are_dependent", lambda *_: False, "Missed"),
        (READ_BESIDE_UPDATE, postgres_system, "are_dependent", lambda *_: False, "commute"),
        (UPDATE_THEN_COPY, UndoLogRestorer, "read_state_key", lambda _: (), "Missed"),
        (UPDATE_THEN_COPY, symmetry, "compute_digest", lambda _: b"equal", "Missed"),
    ],
    ids=["no dependence", "no dependence, by swaps", "a state without rows", "all symmetric"],
)
def test_wrong_reduction_is_caught(
    postgres_dsn, monkeypatch, race, owner, name, replacement, fault
):
    assert compare_races(postgres_dsn, TABLES, [race]) == [[]]
    monkeypatch.setattr(owner, name, replacement)
    (faults,) = compare_races(postgres_dsn, TABLES, [race])
    assert any(fault in each for each in faults)


def test_no_reductions_gives_the_same_results_in_more_executions(explore):
    race = f"-- @setup\n{TABLES}{READ_BESIDE_UPDATE}"
    reduced, complete = explore(race), explore(race, use_reductions=False)
    assert reduced["observed"] == complete["observed"] == [[["1"]], [["3"]]]
    assert reduced["orders"] < complete["orders"]


def test_sessions_on_different_rows_take_one_execution(explore):
    result = explore(
        """
        -- @setup
        CREATE TABLE accounts (id int PRIMARY KEY, balance int);
        CREATE TABLE entries (id serial PRIMARY KEY, account_id int REFERENCES accounts);
        INSERT INTO accounts SELECT generate_series(1, 5), 0;
        -- @session deposit copies=5
        BEGIN;
        SELECT balance FROM accounts WHERE id = :copy FOR UPDATE \\gset
        UPDATE accounts SET balance = :balance + 1 WHERE id = :copy;
        INSERT INTO entries (account_id) VALUES (:copy);
        COMMIT;
        -- @finally
        SELECT sum(balance) = 5 FROM accounts;
        """
    )
    assert (result["verdict"], result["orders"]) == ("safe", 1)


def test_bookings_of_different_rooms_take_one_execution(explore):
    result = explore(
        """
        -- @setup
        CREATE EXTENSION btree_gist;
        CREATE TABLE bookings (room int, days int4range);
        ALTER TABLE bookings ADD EXCLUDE USING gist (days WITH &&, room WITH =);
        -- @session book copies=5
        INSERT INTO bookings VALUES (:copy, '[1,5)');
        -- @finally
        SELECT count(*) = 5 FROM bookings;
        """
    )
    assert (result["verdict"], result["orders"]) == ("safe", 1)


@pytest.mark.parametrize(
    "sql",
    [
        "DECLARE c CURSOR FOR SELECT n FROM a WHERE id = :copy FOR UPDATE; FETCH 9 c; FETCH 9 c;",
        "DECLARE c CURSOR WITH HOLD FOR SELECT n FROM a WHERE id = :copy; COMMIT; BEGIN; FETCH c;",
        "DO $$ DECLARE c refcursor; BEGIN OPEN c FOR TABLE b; MOVE c; CLOSE c; END $$;",
    ],
    ids=["locking", "held", "refcursor"],
)
def test_cursors_on_unshared_rows_take_one_execution(explore, sql):
    result = explore(
        f"""
        -- @setup
        CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b ();
        INSERT INTO a VALUES (1, 0), (2, 0);
        -- @session add copies=2
        BEGIN; {sql} {LOCK_ROW(":copy")} COMMIT;
        -- @finally
        SELECT sum(n) = 2 FROM a;
        """
    )
    assert (result["verdict"], result["orders"]) == ("safe", 1)


def test_rows_of_a_held_cursor_are_part_of_the_state(postgres_dsn):
    race = READ_BESIDE_UPDATE.replace(
        "INSERT INTO b SELECT n FROM a;", "DECLARE c CURSOR WITH HOLD FOR TABLE a; FETCH c;"
    )
    assert compare_races(postgres_dsn, TABLES, [race]) == [[]]


def test_row_that_has_left_a_filter_does_not_make_the_row_order_observed(explore):
    result = explore(
        """
        -- @setup
        CREATE TABLE a AS SELECT generate_series(1, 3) AS id, 0 AS n;
        ALTER TABLE a ADD PRIMARY KEY (id);
        -- @session one
        UPDATE a SET n = 1 WHERE id = 1; UPDATE a SET n = 2 WHERE id = 1;
        -- @session other
        UPDATE a SET n = 1 WHERE id = 2; SELECT id FROM a WHERE n = 0;
        -- @finally
        SELECT sum(n) = 3 FROM a;
        """
    )
    assert (result["verdict"], result["orders"]) == ("safe", 2)


def test_updates_of_overlapping_ranges_take_no_execution_per_row(explore):
    race = """
        -- @setup
        CREATE TABLE a AS SELECT generate_series(-{0}, {0}) AS id, 0 AS n;
        ALTER TABLE a ADD PRIMARY KEY (id);
        -- @session low
        UPDATE a SET n = n + 1 WHERE id <= 0;
        -- @session high
        UPDATE a SET n = n + 1 WHERE id >= 0;
        -- @finally
        SELECT max(n) = 2 FROM a;
    """
    small, large = (explore(race.format(row_count)) for row_count in (3, 9))
    assert (large["verdict"], large["orders"]) == ("safe", small["orders"])


@pytest.mark.parametrize("before_read", ["", "COMMIT; BEGIN;"])
def test_order_of_rows_that_two_sessions_have_written_is_observed(postgres_dsn, before_read):
    race = f"""
-- @session read
BEGIN; INSERT INTO b VALUES (1); {before_read} SELECT n FROM b LIMIT 1; COMMIT;
-- @session write
INSERT INTO b VALUES (2);
"""
    assert compare_races(postgres_dsn, TABLES, [race]) == [[]]


def test_sorted_upserts_beside_a_serial_key_take_no_execution_per_row(explore):
    race = """
        -- @setup
        CREATE TABLE counters (id serial PRIMARY KEY, key int UNIQUE, n int);
        -- @session add copies=2
        INSERT INTO counters (key, n) SELECT generate_series(1, {}), 1
        ON CONFLICT (key) DO UPDATE SET n = counters.n + 1;
        -- @finally
        SELECT bool_and(n = 2) FROM counters;
    """
    small, large = (explore(race.format(row_count)) for row_count in (3, 12))
    assert (large["verdict"], large["orders"]) == ("safe", small["orders"])


def test_returned_serial_key_orders_one_step_of_each_insert(explore):
    race = """
        -- @setup
        CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2), (3);
        CREATE TABLE orders (id serial PRIMARY KEY, user_id int {});
        -- @session buy copies=3
        INSERT INTO orders (user_id) VALUES (:copy) RETURNING id \\gset
        -- @observe
        SELECT string_agg(user_id::text, '' ORDER BY id) FROM orders;
    """
    undivided, divided = (explore(race.format(each)) for each in ("", "REFERENCES users"))
    assert (len(divided["observed"]), divided["verdict"]) == (6, "safe")
    assert divided["orders"] < 2 * undivided["orders"]


def test_now_orders_only_the_starts_of_transactions(explore):
    race = """
        -- @setup
        CREATE TABLE a (at timestamptz); CREATE TABLE b (at timestamptz);
        -- @session one
        BEGIN; INSERT INTO a VALUES ({0}); INSERT INTO a VALUES ({0}); COMMIT;
        -- @session other
        BEGIN; INSERT INTO b VALUES ({0}); INSERT INTO b VALUES ({0}); COMMIT;
        -- @finally
        SELECT max(a.at) <> max(b.at) FROM a, b;
    """
    by_now, by_clock = (explore(race.format(time)) for time in ("now()", "clock_timestamp()"))
    assert 1 < by_now["orders"] < by_clock["orders"]


@pytest.mark.parametrize("value", ["'fixed'", "gen_random_uuid()"])
def test_pipelined_replay_gives_the_results_of_a_plain_one(explore, monkeypatch, value):
    race = f"""
        -- @setup
        CREATE TABLE tokens (id int PRIMARY KEY, token text); CREATE TABLE stock AS SELECT 5 AS n;
        -- @session buy copies=2
        BEGIN;
        SELECT {value} AS token \\gset
        INSERT INTO tokens VALUES (:copy, '');
        UPDATE tokens SET token = :'token' WHERE id = :copy;
        SELECT count(*) AS own FROM tokens WHERE id = :copy AND token = :'token' \\gset
        SELECT n FROM stock \\gset
        UPDATE stock SET n = :n - :own;
        COMMIT;
        -- @observe
        SELECT n FROM stock;
    """
    lengths, send_pipeline = [], Connection.send_pipeline

    def record_length(connection, statements):
        lengths.append(len(statements))
        send_pipeline(connection, statements)

    monkeypatch.setattr(Connection, "send_pipeline", record_length)
    result = explore(race)
    assert (result["verdict"], result["observed"]) == ("safe", [[["3"]], [["4"]]])
    assert max(lengths) >= 4
