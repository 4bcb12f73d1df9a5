-- Five sessions, each of which reads and writes only its own row.
-- @setup
CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL);
INSERT INTO accounts SELECT id, 100 FROM generate_series(1, 5) id;

-- @session withdraw copies=5
BEGIN;
SELECT balance FROM accounts WHERE id = :copy \gset
UPDATE accounts SET balance = :balance - 10 WHERE id = :copy;
COMMIT;

-- @finally every account is charged once
SELECT bool_and(balance = 90) FROM accounts;

-- @expect safe
