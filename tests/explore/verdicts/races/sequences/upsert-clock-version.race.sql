-- @expect unsafe
-- @setup
CREATE TABLE kv (k int PRIMARY KEY, at timestamptz, previous timestamptz);
INSERT INTO kv VALUES (1, '2000-01-01', '1999-01-01');
-- @session w copies=2
INSERT INTO kv (k, at) VALUES (1, clock_timestamp()) ON CONFLICT (k) DO UPDATE SET at = excluded.at, previous = kv.at;
-- @invariant
SELECT at >= previous FROM kv;
