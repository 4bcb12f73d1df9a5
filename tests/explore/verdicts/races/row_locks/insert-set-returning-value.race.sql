-- One row of VALUES inserts two rows.
-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY);
-- @session batch copies=2
INSERT INTO t VALUES (unnest(ARRAY[:copy, 3 - :copy])) ON CONFLICT DO NOTHING;
