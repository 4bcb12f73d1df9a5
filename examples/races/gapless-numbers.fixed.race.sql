-- Invoice numbers must have no gaps and no repeats: take them from a counter row.
--
-- The UPDATE holds the row until the transaction ends, and a rollback gives the number back. Sales
-- therefore take turns, so take the number as late in the transaction as you can.

-- @expect safe

-- @setup
CREATE TABLE invoices (number integer PRIMARY KEY);
CREATE TABLE counters (name text PRIMARY KEY, latest integer NOT NULL);
INSERT INTO counters VALUES ('invoice', 0);

-- @session sale copies=2
BEGIN;
UPDATE counters SET latest = latest + 1 WHERE name = 'invoice' RETURNING latest AS number \gset
INSERT INTO invoices VALUES (:number);
COMMIT;

-- @session declined
BEGIN;
UPDATE counters SET latest = latest + 1 WHERE name = 'invoice' RETURNING latest AS number \gset
INSERT INTO invoices VALUES (:number);
ROLLBACK;

-- @invariant the numbers run from 1 with no gap
SELECT count(*) = coalesce(max(number), 0) FROM invoices;
