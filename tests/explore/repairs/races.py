"""Race files that several tests of fixes share."""

from pathlib import Path

SETUP = """\
-- @setup
CREATE TABLE accounts (id int PRIMARY KEY, balance int, at timestamptz DEFAULT clock_timestamp());
CREATE TABLE payments (amount int);
INSERT INTO accounts VALUES (1, 100), (2, 100);
"""
PAYMENT_RACE = f"""{SETUP}\
-- @session pay copies=2
BEGIN;
SELECT balance FROM accounts WHERE id = 1 \\gset
UPDATE accounts SET balance = :balance - 10 WHERE id = 1;
INSERT INTO payments VALUES (10);
COMMIT;
-- @invariant
SELECT sum(balance) + (SELECT coalesce(sum(amount), 0) FROM payments) = 200 FROM accounts;
"""
LOCKED_PAYMENT_RACE = PAYMENT_RACE.replace("id = 1 \\gset", "id = 1 FOR UPDATE \\gset")


def read_known_bug(name):
    return (Path(__file__).parents[1] / "known_bugs" / f"{name}.broken.race.sql").read_text()
