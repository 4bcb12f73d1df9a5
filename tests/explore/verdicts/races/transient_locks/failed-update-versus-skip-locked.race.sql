-- @expect inconclusive
-- @setup
CREATE TABLE p (id int PRIMARY KEY, k text UNIQUE, n int);
INSERT INTO p VALUES (1,'a',0),(2,'b',1);
-- @session rename allow=23505
UPDATE p SET k = 'b' WHERE id = 1;
-- @session parent
UPDATE p SET n = 1 WHERE id = (SELECT id FROM p WHERE n = 0 LIMIT 1 FOR UPDATE SKIP LOCKED);
-- @finally
SELECT bool_and(n = 1) FROM p;
