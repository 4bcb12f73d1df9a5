-- @expect fails
-- @setup
CREATE TABLE parents (id int PRIMARY KEY, n int);
CREATE TABLE children (id int PRIMARY KEY, parent int REFERENCES parents ON DELETE CASCADE);
INSERT INTO parents VALUES (1, 0); INSERT INTO children VALUES (1, 1);
-- @session remove
DELETE FROM parents WHERE id = 1;
-- @session edit
WITH c AS (DELETE FROM children WHERE id = 1 RETURNING parent) UPDATE parents SET n = 1 FROM c WHERE id = parent;
