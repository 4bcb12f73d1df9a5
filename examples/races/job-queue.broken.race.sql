-- Workers take jobs from a table, and each job must go to one of them.
--
-- Two workers' subqueries pick the same job. The second UPDATE waits for the first, and then tests
-- its own WHERE again, but does not run the subquery again. The id still matches, so both claim it.

-- @expect unsafe

-- @setup
CREATE TABLE jobs (id integer PRIMARY KEY, state text NOT NULL DEFAULT 'waiting');
CREATE INDEX ON jobs (id) WHERE state = 'waiting';
CREATE TABLE runs (job_id integer NOT NULL);
INSERT INTO jobs (id) VALUES (1), (2);

-- @session worker copies=3
WITH claimed AS (
  UPDATE jobs SET state = 'running'
  WHERE id = (SELECT id FROM jobs WHERE state = 'waiting' ORDER BY id LIMIT 1)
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
