-- @expect safe
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, status text NOT NULL, worker int);
INSERT INTO jobs VALUES (1, 'todo'), (2, 'todo'), (3, 'todo');
-- @session worker copies=3
WITH c AS (SELECT id FROM jobs WHERE status = 'todo' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
UPDATE jobs SET status = 'doing', worker = :copy FROM c WHERE jobs.id = c.id RETURNING jobs.id \gset
UPDATE jobs SET status = 'done' WHERE id = :id;
-- @finally
SELECT count(worker) = count(DISTINCT worker) AND count(worker) >= 2 FROM jobs;
