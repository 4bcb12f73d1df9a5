-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE TABLE log ();
-- @session batch copies=2
BEGIN; SELECT FROM unnest(ARRAY[:copy, 3 - :copy]) k, LATERAL (SELECT id FROM t WHERE id = k LIMIT 1 FOR UPDATE) l; INSERT INTO log DEFAULT VALUES; COMMIT;
