-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE TABLE log ();
CREATE FUNCTION lock_rows(k int) RETURNS void LANGUAGE plpgsql AS $$ DECLARE q text := 'SELECT FROM t'; BEGIN
  q := q || ' ORDER BY id = ' || k || ' FOR UPDATE'; EXECUTE q; END $$;
-- @session batch copies=2
BEGIN; SELECT lock_rows(:copy); INSERT INTO log DEFAULT VALUES; COMMIT;
