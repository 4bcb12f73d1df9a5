-- The UPDATE's snapshot has the job as new, so it waits for a row that no later one would request.
-- @expect fails
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, state text); INSERT INTO jobs VALUES (1, 'new');
-- @session work
UPDATE jobs SET state = 'running' WHERE id = 1;
BEGIN; SELECT FROM jobs WHERE id = 1 FOR UPDATE; SELECT pg_advisory_xact_lock(1); COMMIT;
-- @session cancel
BEGIN;
SELECT pg_advisory_xact_lock(1);
UPDATE jobs SET state = 'canceled' WHERE id = 1 AND state = 'new';
COMMIT;
-- @finally
SELECT true;
