-- After its wake-up, the block locks a row of b, and then waits for another session.
-- @expect unsafe
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1, 0);
CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO b TABLE a;
CREATE TABLE c (LIKE a INCLUDING ALL); INSERT INTO c TABLE a;
CREATE TABLE seen (free bigint, c int); CREATE TABLE first_read (a int);
-- @session read
INSERT INTO seen SELECT count(*), (SELECT n FROM c) FROM (TABLE b FOR UPDATE SKIP LOCKED) free;
-- @session hold_a
UPDATE a SET n = 1 WHERE id = 1;
-- @session hold_c
UPDATE c SET n = 1 WHERE id = 1;
-- @session all
DO $$ BEGIN
  INSERT INTO first_read SELECT n FROM a;
  UPDATE a SET n = n * 2 WHERE id = 1; UPDATE b SET n = 1 WHERE id = 1; UPDATE c SET n = n * 2 WHERE id = 1;
END $$;
-- @finally
SELECT (free, seen.c, first_read.a, a.n, c.n) <> (0, 0, 0, 2, 2) FROM seen, first_read, a, c;
