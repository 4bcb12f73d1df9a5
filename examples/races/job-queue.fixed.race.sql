-- Workers take jobs from a table: pick the job with FOR UPDATE SKIP LOCKED.
--
-- The subquery locks the job that it picks, and passes over those that others hold, so nobody
-- waits. A worker that dies leaves its job running: give each claim a deadline, as the example
-- lease does.

-- @expect safe

-- @setup
CREATE TABLE jobs (id integer PRIMARY KEY, state text NOT NULL DEFAULT 'waiting');
CREATE INDEX ON jobs (id) WHERE state = 'waiting';
CREATE TABLE runs (job_id integer NOT NULL);
INSERT INTO jobs (id) VALUES (1), (2);

-- @session worker copies=3
WITH claimed AS (
  UPDATE jobs SET state = 'running'
  WHERE id = (SELECT id FROM jobs WHERE state = 'waiting' ORDER BY id LIMIT 1
              FOR UPDATE SKIP LOCKED)
  RETURNING id
)
SELECT min(id) AS job FROM claimed \gset
-- A NULL leaves the variable unset.
\if :{?job}
  INSERT INTO runs VALUES (:job);
\endif

-- @invariant no job runs twice
SELECT count(*) = count(DISTINCT job_id) FROM runs;

-- @finally every job runs
SELECT count(DISTINCT job_id) = 2 FROM runs;
