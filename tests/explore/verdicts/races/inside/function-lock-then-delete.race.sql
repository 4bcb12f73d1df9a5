-- @expect fails
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int);
INSERT INTO a VALUES (1,0),(2,0);
CREATE FUNCTION l(p int) RETURNS int LANGUAGE sql AS 'UPDATE a SET n = 1 WHERE id = p RETURNING 3 - id';
-- @session x copies=2
DELETE FROM a WHERE id = (SELECT l(:copy));
-- @finally
SELECT true;
