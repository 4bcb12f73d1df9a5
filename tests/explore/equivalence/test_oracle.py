"""The options, the cost and the report of serial equivalence."""

import time

import pytest

from writeskew.errors import Mistake
from writeskew.explore.runtime.options import Limits

LOST_UPDATE = r"""
-- @setup
CREATE TABLE accounts AS SELECT generate_series(1, 500) AS id, 100 AS balance, '' AS "a, b";
-- @session deposit copies=2
SELECT balance FROM accounts WHERE id = 7 \gset
UPDATE accounts SET balance = :balance + 1, "a, b" = E'"x",\\' WHERE id = 7;
"""


def test_independent_sessions_take_one_execution(explore):
    result = explore("""
        -- @setup
        CREATE TABLE logs (id serial, owner int, at timestamptz DEFAULT now());
        -- @session log copies=4
        INSERT INTO logs (owner) VALUES (:copy);
    """)
    assert (result["verdict"], result["orders"]) == ("safe", 1)


def test_only_the_rows_that_differ_are_shown(explore):
    tables = explore(LOST_UPDATE)["counterexample"]["tables"]
    assert [(table["columns"], table["rows"]) for table in tables] == [
        (["id", "balance", "a, b"], [["7", balance, '"x",\\']]) for balance in ("101", "102")
    ]


def test_pinned_order_is_judged(explore):
    order = explore(LOST_UPDATE)["order"]
    assert explore(LOST_UPDATE, schedule=order)["verdict"] == "unsafe"


def test_exhausted_budget_is_never_safe(explore):
    verdicts = [
        explore(LOST_UPDATE, limits=Limits(max_executions=count))["verdict"] for count in (3, 6, 20)
    ]
    assert set(verdicts) == {"inconclusive", "unsafe"}


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("accounts.balance", "safe"),
        ("public.accounts.balance", "safe"),
        ("accounts.*", "safe"),
        ("accounts.id", "unsafe"),
    ],
)
def test_ignore_leaves_out_a_column(explore, name, verdict):
    result = explore(LOST_UPDATE, ignore=[name])
    assert result["verdict"] == verdict
    assert (name in " ".join(result["assumptions"])) == (verdict == "safe")


@pytest.mark.parametrize("name", ["accounts", "accounts.balanse", "other.accounts.id", ""])
def test_unknown_ignored_column_is_a_mistake(explore, name):
    with pytest.raises(Mistake, match=repr(name)):
        explore(LOST_UPDATE, ignore=[name])


@pytest.mark.parametrize("kind", ["observe", "finally"])
def test_any_rule_replaces_serial_equivalence(explore, kind):
    assert explore(f"{LOST_UPDATE}-- @{kind}\nSELECT true;")["verdict"] == "safe"


def test_refused_session_may_write_to_an_ignored_table(explore):
    text = r"""
        -- @setup
        CREATE TABLE documents AS SELECT 1 AS version;
        CREATE TABLE requests (id serial);
        -- @session edit copies=2
        INSERT INTO requests DEFAULT VALUES;
        SELECT version FROM documents \gset
        UPDATE documents SET version = :version + 1 WHERE version = :version;
    """
    assert explore(text)["verdict"] == "unsafe"
    assert explore(text, ignore=["requests.*"])["verdict"] == "safe"


@pytest.mark.parametrize("delayed_execution", [2, 3, 4])
def test_coarse_clock_may_tick_between_any_two_executions(explore, delayed_execution):
    text = """
        -- @setup
        CREATE TABLE users AS SELECT 0 AS visits, now()::timestamp(0) AS seen_at;
        -- @session visit copies=2
        UPDATE users SET visits = visits + :copy, seen_at = now();
    """

    def delay_execution(number):
        time.sleep(number == delayed_execution)

    assert explore(text, on_execution=delay_execution)["verdict"] == "safe"


def test_unhandled_error_still_fails(explore):
    result = explore("""
        -- @setup
        CREATE TABLE users (email text UNIQUE);
        -- @session sign_up copies=2
        INSERT INTO users SELECT 'a' WHERE NOT EXISTS (SELECT FROM users);
    """)
    assert (result["verdict"], result["errors"]) == ("fails", ["23505"])


def test_unprivileged_role_learns_generated_keys(explore, plain_dsn):
    text = r"""
        -- @setup
        CREATE TABLE orders (id serial, owner int);
        CREATE TABLE events (payload jsonb);
        -- @session order copies=2
        INSERT INTO orders (owner) VALUES (:copy);
        INSERT INTO orders (owner) VALUES (-:copy) RETURNING id \gset
        INSERT INTO events VALUES (jsonb_build_object('id', :id));
    """
    result = explore(text, plain_dsn)
    assert result["verdict"] == "safe"
    assert "events.payload" in " ".join(result["assumptions"])
