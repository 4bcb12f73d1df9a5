-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY, position int UNIQUE DEFERRABLE);
-- @session first allow=23505
BEGIN; INSERT INTO t VALUES (1, 1); ROLLBACK;
INSERT INTO t VALUES (1, 1);
-- @session second allow=23505
INSERT INTO t VALUES (2, 1);
-- @finally
SELECT count(*) = 1 FROM t;
