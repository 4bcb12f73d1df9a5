-- A leased job must get one result: give each lease a fencing token, and test it in the write.
--
-- Each claim increments the token, so the write of a worker that was overtaken matches no row. To
-- test the lease before writing is not enough, because the stall can come between the two. The job
-- itself may still run twice, so any other system that it calls needs the token too.

-- @expect safe

-- @setup
CREATE TABLE jobs (
  id integer PRIMARY KEY,
  is_done boolean NOT NULL DEFAULT false,
  leased_until timestamptz NOT NULL DEFAULT '-infinity',
  token bigint NOT NULL DEFAULT 0
);
CREATE TABLE results (job_id integer NOT NULL REFERENCES jobs);
INSERT INTO jobs (id) VALUES (1);

-- @session worker copies=2
WITH claim AS (
  UPDATE jobs SET leased_until = now() + interval '30 seconds', token = token + 1
  WHERE id = 1 AND NOT is_done AND leased_until < now()
  RETURNING token
)
SELECT count(*) = 1 AS has_lease, max(token) AS token FROM claim \gset
\if :has_lease
  -- The worker does the job here, outside any transaction.
  WITH finished AS (UPDATE jobs SET is_done = true WHERE id = 1 AND token = :token RETURNING id)
  INSERT INTO results SELECT id FROM finished;
\endif

-- @invariant the job has at most one result
SELECT count(*) <= 1 FROM results;

-- @finally the job has its result
SELECT count(*) = 1 FROM results;
