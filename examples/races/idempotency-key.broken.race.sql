-- A payment must be made once, although the client retries when its connection is lost.
--
-- The transaction is atomic, and there is only one client. But the reply to COMMIT can be lost
-- after the commit has happened. The client cannot tell that from a rollback, so it pays again.
-- crashes=1 lets the session lose its connection once, and start again from its first line.

-- @expect unsafe

-- @setup
CREATE TABLE wallets (id integer PRIMARY KEY, balance integer NOT NULL CHECK (balance >= 0));
CREATE TABLE payments (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  wallet_id integer NOT NULL REFERENCES wallets,
  amount integer NOT NULL
);
INSERT INTO wallets VALUES (1, 100);

-- @session pay crashes=1
BEGIN;
INSERT INTO payments (wallet_id, amount) VALUES (1, 30);
UPDATE wallets SET balance = balance - 30 WHERE id = 1;
COMMIT;

-- @invariant the customer pays at most once
SELECT balance >= 70 AND (SELECT count(*) <= 1 FROM payments) FROM wallets;

-- @finally the payment is made
SELECT balance = 70 AND (SELECT count(*) = 1 FROM payments) FROM wallets;
