-- @expect fails
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int);
INSERT INTO a VALUES (1,0),(2,0);
CREATE TABLE b (id int PRIMARY KEY, n int);
INSERT INTO b VALUES (1,0);
-- @session x
DELETE FROM a WHERE id = (SELECT id FROM b WHERE id = 1 LIMIT 1 FOR UPDATE);
-- @session y
DELETE FROM b WHERE id = (SELECT id FROM a WHERE id = 1 LIMIT 1 FOR UPDATE);
-- @finally
SELECT true;
