-- The lock was taken on a new job, and still hides it once it is running.
-- @expect unsafe
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, state text); INSERT INTO jobs VALUES (1, 'new');
-- @session work
UPDATE jobs SET state = 'running' WHERE id = 1;
DELETE FROM jobs WHERE id = (SELECT id FROM jobs WHERE state = 'running' FOR UPDATE SKIP LOCKED);
-- @session inspect
SELECT FROM jobs WHERE id = 1 AND state = 'new' FOR KEY SHARE;
-- @finally
SELECT count(*) = 0 FROM jobs;
