-- The handler's rollback releases both locks, and the second attempt takes them in order.
-- @expect safe
-- @setup
CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0);
CREATE FUNCTION add(k int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  UPDATE t SET n = n + 1 WHERE id = k; UPDATE t SET n = n + 1 WHERE id = 3 - k;
EXCEPTION WHEN deadlock_detected THEN
  UPDATE t SET n = n + 1 WHERE id = 3 - k; UPDATE t SET n = n + 1 WHERE id = k;
END $$;
-- @session add copies=2
SELECT add(:copy);
-- @finally
SELECT sum(n) = 4 FROM t;
