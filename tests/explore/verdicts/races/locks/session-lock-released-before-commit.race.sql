-- @expect unsafe
-- @setup
CREATE TABLE t ();
-- @session add copies=2
BEGIN; SELECT pg_advisory_lock(1);
INSERT INTO t SELECT WHERE NOT EXISTS (TABLE t);
SELECT pg_advisory_unlock(1); COMMIT;
-- @invariant
SELECT count(*) <= 1 FROM t;
