-- @expect inconclusive
-- @setup
CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2);
-- @session creator
CREATE VIEW locked AS TABLE t ORDER BY id FOR UPDATE;
-- @session other allow=42P01
TABLE locked;
-- @finally
SELECT count(*) = 2 FROM t;
