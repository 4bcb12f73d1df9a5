-- The statement arrives after the lock is granted, so times and versions have the same order.
-- @expect safe
-- @setup
CREATE TABLE versions (number int PRIMARY KEY, at timestamptz DEFAULT statement_timestamp());
-- @session append copies=2
BEGIN;
SELECT pg_advisory_xact_lock(1);
INSERT INTO versions (number) SELECT coalesce(max(number), 0) + 1 FROM versions;
COMMIT;
-- @invariant
SELECT NOT EXISTS (SELECT FROM versions a, versions b WHERE a.number < b.number AND a.at > b.at);
