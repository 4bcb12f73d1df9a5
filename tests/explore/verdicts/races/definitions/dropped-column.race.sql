-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY, old int);
-- @session migrator
ALTER TABLE t DROP old;
INSERT INTO t VALUES (1), (2) ON CONFLICT DO NOTHING;
-- @session other
INSERT INTO t VALUES (2), (1) ON CONFLICT DO NOTHING;
