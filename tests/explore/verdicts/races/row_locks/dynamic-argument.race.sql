-- The locking SELECT is nested in a command that is known only at run time.
-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE log ();
INSERT INTO t VALUES (1), (2);
CREATE FUNCTION run(command text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  EXECUTE command;
END $$;
-- @session batch copies=2
INSERT INTO log DEFAULT VALUES;
SELECT run(format('SELECT count(*) FROM (SELECT FROM t ORDER BY id = %s FOR UPDATE) l', :copy));
