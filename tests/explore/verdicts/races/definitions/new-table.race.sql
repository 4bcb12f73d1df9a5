-- @expect fails
-- @setup
CREATE TABLE template (id int PRIMARY KEY);
-- @session creator
CREATE TABLE t (LIKE template INCLUDING ALL);
INSERT INTO t VALUES (1), (2) ON CONFLICT DO NOTHING;
-- @session other allow=42P01
INSERT INTO t VALUES (2), (1) ON CONFLICT DO NOTHING;
