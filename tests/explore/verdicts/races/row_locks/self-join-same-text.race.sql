-- @expect inconclusive
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int);
INSERT INTO a VALUES (1,0),(2,0);
CREATE TABLE tr (id int PRIMARY KEY, s int, d int, done bool);
INSERT INTO tr VALUES (1,1,2,false),(2,2,1,false);
CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS $$ DECLARE t tr; BEGIN SELECT * INTO t FROM tr WHERE NOT done ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED; PERFORM 1 FROM a s, a d WHERE s.id = t.s AND d.id = t.d FOR UPDATE; UPDATE tr SET done = true WHERE id = t.id; END $$;
-- @session x copies=2
SELECT f();
-- @finally
SELECT true;
