-- A job is leased to one worker at a time, and must get one result.
--
-- The lease lets another worker take over from one that has died. But a worker that has only
-- stalled, as in a long garbage collection, goes on as if it still held the lease. By default the
-- explorer lets a session stall for just longer than the interval in its SQL, with no real waiting.

-- @expect unsafe

-- @setup
CREATE TABLE jobs (
  id integer PRIMARY KEY,
  is_done boolean NOT NULL DEFAULT false,
  leased_until timestamptz NOT NULL DEFAULT '-infinity'
);
CREATE TABLE results (job_id integer NOT NULL REFERENCES jobs);
INSERT INTO jobs (id) VALUES (1);

-- @session worker copies=2
WITH claim AS (
  UPDATE jobs SET leased_until = now() + interval '30 seconds'
  WHERE id = 1 AND NOT is_done AND leased_until < now()
  RETURNING id
)
SELECT count(*) = 1 AS has_lease FROM claim \gset
\if :has_lease
  -- The worker does the job here, outside any transaction.
  WITH finished AS (UPDATE jobs SET is_done = true WHERE id = 1 RETURNING id)
  INSERT INTO results SELECT id FROM finished;
\endif

-- @invariant the job has at most one result
SELECT count(*) <= 1 FROM results;

-- @finally the job has its result
SELECT count(*) = 1 FROM results;
