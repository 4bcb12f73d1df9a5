-- The deadlock needs a preemption between two locks that have no pause between them.
-- @expect inconclusive
-- @setup
CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); CREATE TABLE log ();
INSERT INTO a VALUES (1); INSERT INTO b VALUES (1);
-- @session up
BEGIN; SELECT FROM a JOIN b USING (id) FOR UPDATE; INSERT INTO log DEFAULT VALUES; COMMIT;
-- @session down
BEGIN; SELECT FROM b JOIN a USING (id) FOR UPDATE; INSERT INTO log DEFAULT VALUES; COMMIT;
