-- The outer ORDER BY does not decide which row the inner LIMIT keeps.
-- @expect unsafe
-- @setup
CREATE TABLE t (id int PRIMARY KEY);
-- @session add copies=2
INSERT INTO t VALUES (:copy);
-- @finally
SELECT id = 1 FROM (SELECT id FROM t OFFSET 0 LIMIT 1) head ORDER BY id;
