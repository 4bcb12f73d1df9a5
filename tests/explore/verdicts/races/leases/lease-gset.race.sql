-- @expect unsafe
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, until timestamptz); INSERT INTO jobs VALUES (1, NULL); CREATE TABLE runs ();
-- @session worker copies=2
SELECT now() AS t \gset
UPDATE jobs SET until = :'t'::timestamptz + interval '30 s' WHERE id = 1 AND (until IS NULL OR until < :'t');
INSERT INTO runs SELECT WHERE :ROW_COUNT = 1;
-- @invariant
SELECT count(*) <= 1 FROM runs;
