-- @expect fails
-- @setup
CREATE TABLE log ();
CREATE FUNCTION take(k int) RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_xact_lock(k)';
-- @session batch copies=2
BEGIN; SELECT take(:copy), take(3 - :copy); INSERT INTO log DEFAULT VALUES; COMMIT;
