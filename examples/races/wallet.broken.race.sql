-- A wallet must not pay out more than it holds.
--
-- Each session reads the balance, works out the new one, and writes that back, as an ORM's save()
-- does. The second write waits for the first, and then overwrites it. This is a lost update. The
-- CHECK never fires, because the balance that is written looks fine.

-- @expect unsafe

-- @setup
CREATE TABLE wallets (id integer PRIMARY KEY, balance integer NOT NULL CHECK (balance >= 0));
CREATE TABLE payments (wallet_id integer NOT NULL REFERENCES wallets, amount integer NOT NULL);
INSERT INTO wallets VALUES (1, 100);

-- @session pay copies=2
BEGIN;
SELECT balance, balance >= 70 AS can_pay FROM wallets WHERE id = 1 \gset
\if :can_pay
  UPDATE wallets SET balance = :balance - 70 WHERE id = 1;
  INSERT INTO payments VALUES (1, 70);
\endif
COMMIT;

-- @invariant the balance and the payments add up to 100
SELECT balance + (SELECT coalesce(sum(amount), 0) FROM payments) = 100 FROM wallets;

-- @finally one payment is made
SELECT count(*) = 1 FROM payments;
