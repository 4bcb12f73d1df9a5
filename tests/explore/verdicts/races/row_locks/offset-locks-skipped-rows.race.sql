-- @expect inconclusive
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1,0),(2,0); INSERT INTO b VALUES (1,0),(2,0);
-- @session x
SELECT count(*) FROM (SELECT FROM a ORDER BY id FOR UPDATE OFFSET 1) s;
UPDATE b SET n = 1 WHERE id = 1;
-- @session y
SELECT count(*) FROM (SELECT FROM a ORDER BY id DESC FOR UPDATE OFFSET 1) s;
