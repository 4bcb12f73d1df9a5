-- @expect fails
-- @setup
CREATE TABLE t (n int);
-- @session add copies=2
BEGIN; SELECT count(*) FROM t; LOCK t; INSERT INTO t VALUES (1); COMMIT;
