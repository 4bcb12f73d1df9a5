-- @expect unsafe
-- @setup
CREATE TABLE kv (k int PRIMARY KEY, at timestamptz, previous timestamptz);
INSERT INTO kv VALUES (1, '2000-01-01', '1999-01-01');
-- @session w copies=2
UPDATE kv SET at = statement_timestamp(), previous = at WHERE k = 1;
-- @invariant
SELECT at >= previous FROM kv;
