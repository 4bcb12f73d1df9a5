-- The deadlock needs a preemption between two locks that have no pause between them.
-- @expect inconclusive
-- @setup
CREATE TABLE a (); CREATE TABLE b ();
-- @session up
BEGIN; LOCK a, b; INSERT INTO a DEFAULT VALUES; COMMIT;
-- @session down
BEGIN; LOCK b, a; INSERT INTO a DEFAULT VALUES; COMMIT;
