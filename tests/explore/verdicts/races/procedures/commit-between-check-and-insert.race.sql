-- @expect unsafe
-- @setup
CREATE TABLE t ();
CREATE PROCEDURE add() LANGUAGE plpgsql AS $$ BEGIN
  PERFORM pg_advisory_xact_lock(1);
  IF NOT EXISTS (TABLE t) THEN COMMIT; INSERT INTO t DEFAULT VALUES; END IF;
END $$;
-- @session add copies=2
CALL add();
-- @invariant
SELECT count(*) <= 1 FROM t;
