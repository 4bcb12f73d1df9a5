-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE TABLE log (id int);
-- @session batch copies=2
INSERT INTO log SELECT id FROM t ORDER BY id = :copy FOR UPDATE;
