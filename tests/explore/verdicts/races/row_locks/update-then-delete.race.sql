-- @expect fails
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1,0),(2,0); INSERT INTO b VALUES (1,0),(2,0);
-- @session x
WITH u AS (UPDATE a SET n = 1 WHERE id = 1 RETURNING id) DELETE FROM b USING u WHERE b.id = u.id;
-- @session y
WITH u AS (UPDATE b SET n = 1 WHERE id = 1 RETURNING id) DELETE FROM a USING u WHERE a.id = u.id;
-- @finally
SELECT true;
