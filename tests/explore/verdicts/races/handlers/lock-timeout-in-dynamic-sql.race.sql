-- @expect unsafe
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1,0),(2,0); INSERT INTO b VALUES (1,0),(2,0);
CREATE FUNCTION run(q text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE q; END $$;
CREATE FUNCTION bump() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
PERFORM run('SET LOCAL lock_timeout = 50000');
UPDATE a SET n = n + 1 WHERE id = 1;
EXCEPTION WHEN lock_not_available THEN NULL; END $$;
-- @session x
SELECT bump();
-- @session y
UPDATE a SET n = n + 1 WHERE id = 1;
-- @finally
SELECT n = 2 FROM a WHERE id = 1;
