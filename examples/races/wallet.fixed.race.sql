-- A wallet must not pay out more than it holds: test and subtract in one UPDATE.
--
-- An UPDATE that has waited for a row tests its WHERE again, on the row as it now is. No row back
-- means too little money. Above READ COMMITTED it fails with 40001 instead, and starts again.

-- @expect safe

-- @setup
CREATE TABLE wallets (id integer PRIMARY KEY, balance integer NOT NULL CHECK (balance >= 0));
CREATE TABLE payments (wallet_id integer NOT NULL REFERENCES wallets, amount integer NOT NULL);
INSERT INTO wallets VALUES (1, 100);

-- @session pay copies=2 retry=40001
BEGIN;
WITH debit AS (
  UPDATE wallets SET balance = balance - 70 WHERE id = 1 AND balance >= 70 RETURNING id
)
SELECT count(*) = 1 AS has_paid FROM debit \gset
\if :has_paid
  INSERT INTO payments VALUES (1, 70);
\endif
COMMIT;

-- @invariant the balance and the payments add up to 100
SELECT balance + (SELECT coalesce(sum(amount), 0) FROM payments) = 100 FROM wallets;

-- @finally one payment is made
SELECT count(*) = 1 FROM payments;
