-- As a job queue does, skip the jobs that pg_locks shows as taken, lock one, and check it again.
-- @expect safe
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, run_count int);
INSERT INTO jobs VALUES (1, 0);
-- @session work copies=2
WITH free AS MATERIALIZED (
    SELECT id FROM jobs LEFT JOIN pg_locks ON locktype = 'advisory' AND objid::int = id
    WHERE run_count = 0 AND pg_locks.locktype IS NULL
)
SELECT count(*) = 1 AS is_claimed FROM free WHERE pg_try_advisory_lock(id) \gset
\if :is_claimed
SELECT run_count = 0 AS is_due FROM jobs WHERE id = 1 \gset
\if :is_due
UPDATE jobs SET run_count = run_count + 1 WHERE id = 1;
\endif
\endif
-- @finally
SELECT run_count = 1 FROM jobs;
