-- The waiter locks the partition as soon as it is committed.
-- @expect safe
-- @setup
CREATE TABLE t (id int) PARTITION BY RANGE (id);
-- @session creator
CREATE TABLE rest PARTITION OF t DEFAULT;
-- @session other allow=23514
INSERT INTO t VALUES (1);
-- @finally
SELECT count(*) <= 1 FROM t;
