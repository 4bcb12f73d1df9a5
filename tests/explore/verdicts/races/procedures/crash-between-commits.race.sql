-- @expect unsafe
-- @setup
CREATE TABLE t (); CREATE TABLE done ();
CREATE PROCEDURE add() LANGUAGE plpgsql AS $$ BEGIN
  IF NOT EXISTS (TABLE done) THEN
    INSERT INTO t DEFAULT VALUES; COMMIT; INSERT INTO done DEFAULT VALUES;
  END IF;
END $$;
-- @session add crashes=1
CALL add();
-- @invariant
SELECT count(*) <= 1 FROM t;
