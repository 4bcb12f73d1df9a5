-- @expect safe
-- @setup
CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node, n int);
INSERT INTO node VALUES (1,NULL,0),(2,1,0);
-- @session s copies=2
BEGIN;
SELECT c.n FROM node c JOIN node p ON p.id=c.parent WHERE c.id=2 FOR UPDATE \gset
UPDATE node SET n=:n+1 WHERE id=2;
COMMIT;
-- @finally
SELECT n=2 FROM node WHERE id=2;
