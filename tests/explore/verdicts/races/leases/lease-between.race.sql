-- @expect unsafe
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, at timestamptz); INSERT INTO jobs VALUES (1, NULL); CREATE TABLE runs ();
-- @session worker copies=2
UPDATE jobs SET at = now() WHERE id = 1 AND (at IS NULL OR now() NOT BETWEEN at - interval '1 hour' AND at + interval '30 s');
INSERT INTO runs SELECT WHERE :ROW_COUNT = 1;
-- @invariant
SELECT count(*) <= 1 FROM runs;
