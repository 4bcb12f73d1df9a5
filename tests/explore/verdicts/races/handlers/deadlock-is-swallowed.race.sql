-- WHEN OTHERS hides the deadlock, and the victim's second update is lost.
-- @expect unsafe
-- @setup
CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0);
CREATE FUNCTION add(k int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  UPDATE t SET n = n + 1 WHERE id = k; EXCEPTION WHEN OTHERS THEN NULL; END $$;
-- @session add copies=2
BEGIN; SELECT add(:copy); SELECT add(3 - :copy); COMMIT;
-- @finally
SELECT sum(n) = 4 FROM t;
