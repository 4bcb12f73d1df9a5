-- Money moves between two accounts, in both directions at once.
--
-- Each transfer locks its payer and then wants its payee, which the other holds. No money is lost,
-- but both stand still until the server's deadlock check fails one of them with 40P01.

-- @expect fails

-- @setup
CREATE TABLE accounts (id integer PRIMARY KEY, balance integer NOT NULL CHECK (balance >= 0));
INSERT INTO accounts VALUES (1, 100), (2, 100);

-- @session rent
BEGIN;
UPDATE accounts SET balance = balance - 30 WHERE id = 1;
UPDATE accounts SET balance = balance + 30 WHERE id = 2;
COMMIT;

-- @session repayment
BEGIN;
UPDATE accounts SET balance = balance - 10 WHERE id = 2;
UPDATE accounts SET balance = balance + 10 WHERE id = 1;
COMMIT;

-- @invariant no money is made or lost
SELECT sum(balance) = 200 FROM accounts;
