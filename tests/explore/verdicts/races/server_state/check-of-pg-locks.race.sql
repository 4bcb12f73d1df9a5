-- Both sessions can find that no advisory lock is held before either takes its own.
-- @expect unsafe
-- @setup
CREATE TABLE runs (n int);
-- @session run copies=2
BEGIN;
SELECT NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory') AS is_idle \gset
\if :is_idle
SELECT pg_advisory_xact_lock(:copy);
INSERT INTO runs SELECT 1 WHERE NOT EXISTS (TABLE runs);
\endif
COMMIT;
-- @invariant
SELECT count(*) <= 1 FROM runs;
