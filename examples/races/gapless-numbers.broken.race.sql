-- Invoice numbers must have no gaps and no repeats.
--
-- max() + 1 leaves no gap, as a sequence would after a rollback. But two sales read the same
-- maximum, and the primary key then fails the second one with 23505.

-- @expect fails

-- @setup
CREATE TABLE invoices (number integer PRIMARY KEY);

-- @session sale copies=2
BEGIN;
SELECT coalesce(max(number), 0) + 1 AS number FROM invoices \gset
INSERT INTO invoices VALUES (:number);
COMMIT;

-- @session declined
BEGIN;
SELECT coalesce(max(number), 0) + 1 AS number FROM invoices \gset
INSERT INTO invoices VALUES (:number);
ROLLBACK;

-- @invariant the numbers run from 1 with no gap
SELECT count(*) = coalesce(max(number), 0) FROM invoices;
