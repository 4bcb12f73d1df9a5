-- Money moves between two accounts: lock both first, always in the order of their ids.
--
-- Whoever gets the lower id goes first, and the other holds nothing while it waits, so no cycle can
-- form. The ORDER BY is what fixes the order. The order of the IN list means nothing.

-- @expect safe

-- @setup
CREATE TABLE accounts (id integer PRIMARY KEY, balance integer NOT NULL CHECK (balance >= 0));
INSERT INTO accounts VALUES (1, 100), (2, 100);

-- @session rent
BEGIN;
SELECT id FROM accounts WHERE id IN (1, 2) ORDER BY id FOR NO KEY UPDATE;
UPDATE accounts SET balance = balance - 30 WHERE id = 1;
UPDATE accounts SET balance = balance + 30 WHERE id = 2;
COMMIT;

-- @session repayment
BEGIN;
SELECT id FROM accounts WHERE id IN (2, 1) ORDER BY id FOR NO KEY UPDATE;
UPDATE accounts SET balance = balance - 10 WHERE id = 2;
UPDATE accounts SET balance = balance + 10 WHERE id = 1;
COMMIT;

-- @invariant no money is made or lost
SELECT sum(balance) = 200 FROM accounts;
