-- @expect safe
-- @setup
CREATE TABLE accounts (id int PRIMARY KEY, balance int CHECK (balance >= 0));
INSERT INTO accounts VALUES (1, 10);
-- @session overdraw allow=23514
UPDATE accounts SET balance = balance - 100 WHERE id = 1;
-- @session deposit
BEGIN;
SELECT FROM accounts WHERE id = 1 FOR UPDATE NOWAIT;
UPDATE accounts SET balance = balance + 1 WHERE id = 1;
COMMIT;
-- @finally
SELECT balance = 11 FROM accounts;
