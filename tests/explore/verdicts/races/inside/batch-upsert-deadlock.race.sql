-- Two bulk upserts that name the same keys in opposite orders.
-- @expect fails
-- @setup
CREATE TABLE counters (id int PRIMARY KEY, n int NOT NULL);
-- @session up
INSERT INTO counters SELECT g, 1 FROM generate_series(1, 3) g ON CONFLICT (id) DO UPDATE SET n = counters.n + 1;
-- @session down
INSERT INTO counters SELECT g, 1 FROM generate_series(3, 1, -1) g ON CONFLICT (id) DO UPDATE SET n = counters.n + 1;
-- @invariant
SELECT count(*) IN (0, 3) FROM counters;
