"""Fixes hold under the file's crashes and stalls, and leave each effect where it is."""

from writeskew.explore.race_file.examples import list_examples
from writeskew.explore.repairs.validation import RejectionReason

TOOL_CALL_RACE = list_examples()["tool-call.broken"].read_text()
CHECKOUT_RACE = """
-- @setup
CREATE TABLE stock (id int PRIMARY KEY, n int);
CREATE TABLE emails (id int);
INSERT INTO stock VALUES (1, 1);
CREATE FUNCTION notify() RETURNS void LANGUAGE sql AS $$ SELECT writeskew.record_effect('email') $$;
-- @session buy copies=2
SELECT n > 0 AS in_stock FROM stock WHERE id = 1 \\gset
\\if :in_stock
  UPDATE stock SET n = n - 1 WHERE id = 1;
  SELECT notify();
\\endif
-- @invariant
SELECT n >= 0 FROM stock;
"""


def test_transaction_of_a_fix_ends_before_an_effect_in_a_function(suggest_fixes):
    fixes = suggest_fixes(CHECKOUT_RACE, max_fixes=3).fixes
    assert len(fixes) == 3
    for fix in fixes:
        assert "  COMMIT;\n  SELECT notify();\n\\else\n  COMMIT;\n\\endif" in fix.race
        assert "crashes=1" in fix.assumes


def test_fix_names_a_table_that_may_stand_for_an_effect(suggest_fixes):
    text = CHECKOUT_RACE.replace("SELECT notify()", "INSERT INTO emails VALUES (1)")
    (fix,) = suggest_fixes(text).fixes
    assert "emails" in fix.assumes
    assert "record_effect" in fix.assumes


def test_effect_between_two_commits_gets_a_session_lock(suggest_fixes):
    (fix,) = suggest_fixes(TOOL_CALL_RACE).fixes
    added_lines = [line for line in fix.diff.splitlines() if line.startswith("+SELECT")]
    assert added_lines == ["+SELECT pg_advisory_lock(1);", "+SELECT pg_advisory_unlock(1);"]


def test_lock_is_no_fix_if_a_crash_repeats_the_effect(suggest_fixes):
    suggestions = suggest_fixes(TOOL_CALL_RACE.replace("copies=2", "copies=2 crashes=1"))
    assert not suggestions.fixes
    assert suggestions.rejection_counts.keys() == {RejectionReason.VIOLATION}


def test_lost_commit_reply_gets_a_unique_constraint(suggest_fixes):
    (fix,) = suggest_fixes("""
        -- @setup
        CREATE TABLE payments (id serial PRIMARY KEY, request text);
        -- @session pay crashes=1
        INSERT INTO payments (request) VALUES ('a');
        -- @invariant
        SELECT count(*) = count(DISTINCT request) FROM payments;
    """).fixes
    assert "ALTER TABLE payments ADD UNIQUE (request);" in fix.race
    assert "VALUES ('a') ON CONFLICT (request) DO NOTHING;" in fix.race


def test_error_after_a_lost_commit_reply_is_not_lost_work(suggest_fixes):
    fixes = suggest_fixes("""
        -- @setup
        CREATE TABLE accounts (id int PRIMARY KEY, balance int);
        CREATE TABLE payments (id int PRIMARY KEY);
        INSERT INTO accounts VALUES (1, 2);
        -- @session first crashes=1 allow=23505
        BEGIN;
        INSERT INTO payments VALUES (1);
        SELECT balance FROM accounts \\gset
        UPDATE accounts SET balance = :balance - 1;
        COMMIT;
        -- @session second
        UPDATE accounts SET balance = balance - 1;
        -- @finally
        SELECT balance = 0 FROM accounts;
    """).fixes
    assert "SELECT balance FROM accounts FOR UPDATE" in fixes[0].race
