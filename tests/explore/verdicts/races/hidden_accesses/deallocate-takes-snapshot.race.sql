-- @expect unsafe
-- @setup
CREATE TABLE t (n int); CREATE TABLE seen (n int);
-- @session a
INSERT INTO t VALUES (1);
-- @session b
BEGIN ISOLATION LEVEL REPEATABLE READ;
DEALLOCATE ALL;
INSERT INTO seen SELECT count(*) FROM t;
COMMIT;
-- @finally
SELECT n = 0 FROM seen;
