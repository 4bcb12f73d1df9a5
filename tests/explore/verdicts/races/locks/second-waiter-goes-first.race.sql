-- @expect unsafe
-- @setup
CREATE TABLE t (id int PRIMARY KEY, log text); INSERT INTO t VALUES (1, '');
-- @session append copies=3
UPDATE t SET log = log || :'copy' WHERE id = 1;
-- @finally
SELECT log <> '321' FROM t;
