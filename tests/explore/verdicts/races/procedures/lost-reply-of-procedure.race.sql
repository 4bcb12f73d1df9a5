-- @expect unsafe
-- @setup
CREATE TABLE t ();
CREATE PROCEDURE add() LANGUAGE plpgsql AS $$ BEGIN INSERT INTO t DEFAULT VALUES; COMMIT; END $$;
-- @session add crashes=1
CALL add();
-- @invariant
SELECT count(*) <= 1 FROM t;
