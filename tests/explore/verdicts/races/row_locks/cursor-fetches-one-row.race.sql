-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0);
CREATE FUNCTION add(direction int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE c CURSOR FOR SELECT * FROM t ORDER BY id * direction FOR UPDATE;
BEGIN FOR r IN c LOOP UPDATE t SET n = n + 1 WHERE CURRENT OF c; END LOOP; END $$;
-- @session up
SELECT add(1);
-- @session down
SELECT add(-1);
