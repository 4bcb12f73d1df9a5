-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE TABLE log ();
CREATE FUNCTION open_cursor(sql text) RETURNS refcursor LANGUAGE plpgsql AS $$
DECLARE c refcursor := 'c'; BEGIN OPEN c FOR EXECUTE sql; RETURN c; END $$;
-- @session batch copies=2
BEGIN; SELECT open_cursor('TABLE t ORDER BY id = ' || :copy || ' FOR UPDATE'); FETCH ALL c;
INSERT INTO log DEFAULT VALUES; COMMIT;
