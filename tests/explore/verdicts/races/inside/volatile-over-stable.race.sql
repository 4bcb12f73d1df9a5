-- @expect unsafe
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int);
INSERT INTO a VALUES (1,5),(2,5);
CREATE TABLE r (n int);
CREATE FUNCTION bal(p int) RETURNS int LANGUAGE sql STABLE AS 'SELECT n FROM a WHERE id = p';
CREATE FUNCTION api(p int) RETURNS int LANGUAGE sql SECURITY DEFINER AS 'SELECT bal(p)';
-- @session r
INSERT INTO r SELECT api(1) + api(2);
-- @session w
BEGIN; UPDATE a SET n = n - 1 WHERE id = 1; UPDATE a SET n = n + 1 WHERE id = 2; COMMIT;
-- @finally
SELECT n = 10 FROM r;
