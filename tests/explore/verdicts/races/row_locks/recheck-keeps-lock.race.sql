-- The poll leaves out a job that was claimed after its snapshot, and yet keeps the lock on it.
-- @expect fails
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, state text); INSERT INTO jobs VALUES (1, 'new');
-- @session work
UPDATE jobs SET state = 'running' WHERE id = 1;
SELECT FROM jobs WHERE id = 1 AND state = 'running' FOR UPDATE NOWAIT;
-- @session poll
SELECT id FROM jobs WHERE state = 'new' LIMIT 1 FOR UPDATE SKIP LOCKED;
-- @finally
SELECT true;
