-- @expect inconclusive
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1,0),(2,0); INSERT INTO b VALUES (1,0),(2,0);
CREATE TABLE c (id int REFERENCES a);
-- @session migrate allow=42P01
BEGIN; ALTER TABLE c DROP CONSTRAINT c_id_fkey; UPDATE b SET n = 1 WHERE id = 1; COMMIT;
-- @session reader
SELECT count(*) FROM a JOIN c USING (id);
