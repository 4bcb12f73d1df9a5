-- @expect safe
-- @setup
CREATE TABLE t ();
-- @session add copies=2 crashes=1
SELECT pg_advisory_lock(1);
INSERT INTO t SELECT WHERE NOT EXISTS (TABLE t);
SELECT pg_advisory_unlock(1);
-- @finally
SELECT count(*) = 1 FROM t;
