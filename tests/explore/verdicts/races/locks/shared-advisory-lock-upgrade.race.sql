-- @expect fails
-- @setup
CREATE TABLE t ();
-- @session add copies=2
BEGIN; SELECT pg_advisory_xact_lock_shared(1); SELECT pg_advisory_xact_lock(1);
INSERT INTO t DEFAULT VALUES; COMMIT;
