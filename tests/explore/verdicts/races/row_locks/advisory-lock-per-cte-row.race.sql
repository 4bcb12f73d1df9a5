-- @expect fails
-- @setup
CREATE TABLE log ();
-- @session batch copies=2
BEGIN; WITH k (n) AS (VALUES (:copy), (3 - :copy)) SELECT pg_advisory_xact_lock(n) FROM k; INSERT INTO log DEFAULT VALUES; COMMIT;
