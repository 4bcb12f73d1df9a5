-- No session ever waits for a lock, but a paused one would look as if it did.
-- @expect inconclusive
-- @setup
CREATE TABLE counts (n bigint);
-- @session count copies=2
INSERT INTO counts
SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory';
-- @invariant
SELECT coalesce(sum(n), 0) = 0 FROM counts;
