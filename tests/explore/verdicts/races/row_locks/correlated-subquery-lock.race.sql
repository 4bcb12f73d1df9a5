-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE TABLE log ();
-- @session batch copies=2
BEGIN; SELECT (SELECT id FROM t WHERE id = k LIMIT 1 FOR UPDATE) FROM unnest(ARRAY[:copy, 3 - :copy]) k; INSERT INTO log DEFAULT VALUES; COMMIT;
