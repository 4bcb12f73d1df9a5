-- @expect inconclusive
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1,0),(2,0); INSERT INTO b VALUES (1,0),(2,0);
-- @session migrate
BEGIN; LOCK TABLE a, b; UPDATE a SET n = 1 WHERE id = 1; COMMIT;
-- @session reader
SELECT count(*) FROM b JOIN a USING (id);
