-- @expect unsafe
-- @setup
CREATE TABLE t (n int);
CREATE TABLE log (n int);
CREATE PROCEDURE w() LANGUAGE plpgsql AS $$ BEGIN COMMIT; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; IF pg_try_advisory_xact_lock(1) THEN IF NOT EXISTS (SELECT FROM t) THEN INSERT INTO t VALUES (1); END IF; END IF; COMMIT; END $$;
-- @session w copies=2
CALL w();
-- @invariant
SELECT count(*) <= 1 FROM t;
