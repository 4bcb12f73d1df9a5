-- @expect unsafe
-- @setup
CREATE TABLE p (id int PRIMARY KEY, n int);
INSERT INTO p VALUES (1,0);
CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p DEFERRABLE INITIALLY DEFERRED);
-- @session child
BEGIN;
INSERT INTO c VALUES (1,1); COMMIT;
-- @session parent
UPDATE p SET n = 1 WHERE id = (SELECT id FROM p WHERE n = 0 LIMIT 1 FOR UPDATE SKIP LOCKED);
-- @finally
SELECT n = 1 FROM p;
