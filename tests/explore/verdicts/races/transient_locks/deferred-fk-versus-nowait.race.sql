-- @expect fails
-- @setup
CREATE TABLE p (id int PRIMARY KEY, n int);
INSERT INTO p VALUES (1,0);
CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p DEFERRABLE INITIALLY DEFERRED);
-- @session child
BEGIN;
INSERT INTO c VALUES (1,1); COMMIT;
-- @session parent
BEGIN; SELECT * FROM p WHERE id = 1 FOR UPDATE NOWAIT; UPDATE p SET n = 1 WHERE id = 1; COMMIT;
-- @finally
SELECT true;
