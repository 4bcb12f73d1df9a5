-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE TABLE log ();
CREATE TABLE queries AS SELECT id, format('SELECT FROM t ORDER BY id = %s FOR UPDATE', id) AS sql FROM t;
CREATE FUNCTION lock_rows(k int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  EXECUTE (SELECT sql FROM queries WHERE id = k); INSERT INTO log DEFAULT VALUES; END $$;
-- @session batch copies=2
BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT lock_rows(:copy); COMMIT;
