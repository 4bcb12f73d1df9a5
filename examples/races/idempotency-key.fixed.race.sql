-- A payment must be made once: store the request's idempotency key in the same transaction.
--
-- The client creates the key before its first attempt, and sends it with every retry. The key
-- commits together with the work, so a retry that finds it has nothing left to do. A retry that
-- overtakes the first attempt waits at the unique index. Refuse a known key with other parameters.

-- @expect safe

-- @setup
CREATE TABLE wallets (id integer PRIMARY KEY, balance integer NOT NULL CHECK (balance >= 0));
CREATE TABLE payments (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  wallet_id integer NOT NULL REFERENCES wallets,
  amount integer NOT NULL,
  idempotency_key text NOT NULL,
  UNIQUE (wallet_id, idempotency_key)
);
INSERT INTO wallets VALUES (1, 100);

-- @session pay copies=2 crashes=1 retry=40001
BEGIN;
INSERT INTO payments (wallet_id, amount, idempotency_key) VALUES (1, 30, 'request-7')
  ON CONFLICT (wallet_id, idempotency_key) DO NOTHING;
SELECT :ROW_COUNT = 1 AS is_new \gset
\if :is_new
  UPDATE wallets SET balance = balance - 30 WHERE id = 1;
\endif
COMMIT;

-- @invariant the customer pays at most once
SELECT balance >= 70 AND (SELECT count(*) <= 1 FROM payments) FROM wallets;

-- @finally the payment is made
SELECT balance = 70 AND (SELECT count(*) = 1 FROM payments) FROM wallets;
