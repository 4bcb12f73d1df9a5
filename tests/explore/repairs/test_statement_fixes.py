"""Fixes for races inside functions, triggers and statements."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import psycopg
import pytest
from psycopg.errors import DeadlockDetected, SerializationFailure

from writeskew.explore.race_file.examples import list_examples
from writeskew.explore.race_file.parser import parse_race_file
from writeskew.explore.race_file.psql_interpreter import iter_source_statements
from writeskew.explore.repairs.validation import RejectionReason

TRANSFER_RACE = """
-- @setup
CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL);
INSERT INTO accounts VALUES (1, 100), (2, 100);
CREATE FUNCTION transfer(src int, dst int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE accounts SET balance = balance - 1 WHERE id = src;
  UPDATE accounts SET balance = balance + 1 WHERE id = dst;
END $$;
-- @session transfer copies=2
SELECT transfer(:copy, 3 - :copy);
-- @invariant
SELECT sum(balance) = 200 FROM accounts;
"""
TRIGGER_RACE = """
-- @setup
CREATE TABLE orders (id int PRIMARY KEY, paid int NOT NULL);
CREATE TABLE refunds (order_id int NOT NULL REFERENCES orders, amount int NOT NULL);
INSERT INTO orders VALUES (1, 100);
CREATE FUNCTION check_cap() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE cap int;
BEGIN
  SELECT paid INTO cap FROM orders WHERE id = NEW.order_id;
  IF (SELECT sum(amount) FROM refunds WHERE order_id = NEW.order_id) > cap THEN RAISE 'no'; END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER cap AFTER INSERT ON refunds FOR EACH ROW EXECUTE FUNCTION check_cap();
-- @session refund copies=2 allow=P0001
INSERT INTO refunds VALUES (1, 60);
-- @invariant
SELECT coalesce(sum(amount), 0) <= 100 FROM refunds;
"""
BATCH_RACE = """
-- @setup
CREATE TABLE counters (id int PRIMARY KEY, n int NOT NULL);
-- @session batch copies=2
INSERT INTO counters SELECT unnest, 1 FROM unnest(ARRAY[:copy, 3 - :copy])
  ON CONFLICT (id) DO UPDATE SET n = counters.n + 1;
-- @invariant
SELECT count(*) IN (0, 2) FROM counters;
"""
COUNTER_RACE = """
-- @setup
CREATE TABLE counters (id serial PRIMARY KEY, name text, n int);
-- @session count copies=2
BEGIN;
SELECT EXISTS (SELECT FROM counters WHERE name = 'a') AS found \\gset
\\if :found
  UPDATE counters SET n = n + 1 WHERE name = 'a';
\\else
  INSERT INTO counters (name, n) VALUES ('a', 1);
\\endif
COMMIT;
-- @invariant
SELECT count(*) <= 1 FROM counters;
"""
REDEEM_RACE = """
-- @setup
CREATE TABLE redemptions (id serial, code text UNIQUE);
CREATE FUNCTION redeem(c text) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM redemptions WHERE code = c) THEN RETURN false; END IF;
  INSERT INTO redemptions (code) VALUES (c);
  RETURN true;
END $$;
-- @session customer copies=2
SELECT redeem('a');
-- @invariant
SELECT count(*) <= 1 FROM redemptions;
"""
CHECKOUT_SESSION = """
BEGIN;
SELECT id FROM stock WHERE n > 0 ORDER BY id {direction};
SELECT :ROW_COUNT = 3 AS ok \\gset
\\if :ok
  UPDATE stock SET n = n - 1;
\\endif
COMMIT;
"""
OPPOSITE_ORDER_RACE = f"""
-- @setup
CREATE TABLE stock (id int PRIMARY KEY, n int NOT NULL);
INSERT INTO stock SELECT g, 1 FROM generate_series(1, 3) g;
-- @session ann{CHECKOUT_SESSION.format(direction="ASC")}
-- @session bob{CHECKOUT_SESSION.format(direction="DESC")}
-- @invariant
SELECT min(n) >= 0 FROM stock;
"""


def list_added_lines(fix):
    lines = fix.diff.splitlines()[2:]
    return [line[1:].strip() for line in lines if line.startswith("+") and "@expect" not in line]


@pytest.mark.parametrize(
    ("text", "expected_lines"),
    [
        pytest.param(
            TRANSFER_RACE,
            ["PERFORM 1 FROM accounts WHERE (id = src) OR (id = dst) ORDER BY id FOR UPDATE;"],
            id="lock order in a function",
        ),
        pytest.param(
            TRIGGER_RACE,
            ["SELECT paid INTO cap FROM orders WHERE id = NEW.order_id FOR NO KEY UPDATE;"],
            id="row lock in a trigger",
        ),
        pytest.param(
            TRIGGER_RACE.replace("order_id;", "order_id FOR UPDATE;").replace("60", "40"),
            ["SELECT paid INTO cap FROM orders WHERE id = NEW.order_id FOR NO KEY UPDATE;"],
            id="weaker lock",
        ),
        pytest.param(
            BATCH_RACE,
            [
                "INSERT INTO counters SELECT unnest, 1 FROM unnest(ARRAY[:copy, 3 - :copy]) "
                "ORDER BY 1"
            ],
            id="sorted batch",
        ),
        pytest.param(
            list_examples()["get-or-create.broken"].read_text(),
            [
                "INSERT INTO tags (name) VALUES ('sql') ON CONFLICT (name) DO UPDATE "
                "SET name = EXCLUDED.name RETURNING id AS tag \\gset"
            ],
            id="get or create",
        ),
        pytest.param(
            COUNTER_RACE,
            [
                "ALTER TABLE counters ADD UNIQUE (name);",
                "INSERT INTO counters (name, n) VALUES ('a', 1) ON CONFLICT (name) DO UPDATE "
                "SET n = counters.n + 1;",
            ],
            id="unique constraint",
        ),
        pytest.param(
            REDEEM_RACE,
            ["PERFORM pg_advisory_xact_lock(1);"],
            id="DO NOTHING would return true twice",
        ),
    ],
)
def test_first_fix_is_the_conventional_one(suggest_fixes, text, expected_lines):
    assert list_added_lines(suggest_fixes(text).fixes[0]) == expected_lines


def test_on_conflict_that_drops_a_row_is_rejected(suggest_fixes):
    suggestions = suggest_fixes("""
        -- @setup
        CREATE TABLE invoices (number int PRIMARY KEY);
        -- @session sale copies=2
        INSERT INTO invoices SELECT count(*) + 1 FROM invoices;
        -- @invariant
        SELECT count(*) = coalesce(max(number), 0) FROM invoices;
    """)
    assert suggestions.fixes
    assert not any("ON CONFLICT" in fix.race for fix in suggestions.fixes)
    assert suggestions.rejection_counts[RejectionReason.DIFFERENT_RESULT] == 1


def run_free_threads(dsn, text, max_rounds):
    """Run the sessions of `text` at once on 2,000 rows. Return whether any round deadlocked."""
    row_count, barrier = 2_000, Barrier(2, timeout=60)

    def run_session(script):
        statements = [statement.sql for statement in iter_source_statements(script.tokens)]
        with psycopg.connect(dsn, autocommit=True) as connection:
            connection.execute("SET deadlock_timeout = 20")
            barrier.wait()
            try:
                cursor, is_in_stock = connection.cursor(), True
                for sql in statements:
                    if ":ROW_COUNT" in sql:
                        is_in_stock = cursor.rowcount == row_count
                    elif is_in_stock or not sql.startswith("UPDATE"):
                        cursor.execute(sql)
            except (DeadlockDetected, SerializationFailure) as error:
                return error.sqlstate
        return None

    sessions = parse_race_file(text, "").sessions
    with psycopg.connect(dsn, autocommit=True) as admin, ThreadPoolExecutor(2) as pool:
        admin.execute("CREATE TABLE IF NOT EXISTS stock (id int PRIMARY KEY, n int NOT NULL)")
        for _ in range(max_rounds):
            admin.execute("TRUNCATE stock")
            admin.execute("INSERT INTO stock SELECT generate_series(1, %s::int), 1", [row_count])
            if "40P01" in list(pool.map(run_session, sessions)):
                return True
    return False


def test_no_fix_for_opposite_row_orders_deadlocks_under_free_threads(suggest_fixes, database):
    naive_fix = OPPOSITE_ORDER_RACE.replace("SC;", "SC FOR UPDATE;")
    assert run_free_threads(database, naive_fix, max_rounds=1_000)
    fixes = suggest_fixes(OPPOSITE_ORDER_RACE, max_fixes=3).fixes
    assert len(fixes) == 3
    for fix in fixes:
        assert not run_free_threads(database, fix.race, max_rounds=15), fix.title
