-- The rollback to the savepoint releases the lock before the insert commits.
-- @expect unsafe
-- @setup
CREATE TABLE t (n int);
-- @session add copies=2
BEGIN;
SAVEPOINT locked; SELECT pg_advisory_xact_lock(1);
SELECT count(*) = 0 AS is_empty FROM t \gset
ROLLBACK TO locked;
\if :is_empty
  INSERT INTO t VALUES (1);
\endif
COMMIT;
-- @invariant
SELECT count(*) <= 1 FROM t;
