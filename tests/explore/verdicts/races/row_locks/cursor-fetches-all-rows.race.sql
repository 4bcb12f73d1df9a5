-- The deadlock is inside FETCH.
-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE log ();
INSERT INTO t VALUES (1), (2);
-- @session batch copies=2
BEGIN;
DECLARE c CURSOR FOR SELECT * FROM t ORDER BY id = :copy FOR UPDATE;
FETCH ALL c;
INSERT INTO log DEFAULT VALUES;
COMMIT;
