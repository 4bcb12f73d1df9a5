-- The check of each foreign key locks a parent, in the order of the constraints.
-- @expect fails
-- @setup
CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1), (2);
CREATE TABLE links (source int REFERENCES parents, target int REFERENCES parents);
-- @session link
INSERT INTO links VALUES (2, 1);
-- @session lock
SELECT FROM parents ORDER BY id FOR UPDATE;
