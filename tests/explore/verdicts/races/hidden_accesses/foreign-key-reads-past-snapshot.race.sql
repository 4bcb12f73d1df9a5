-- @expect unsafe
-- @setup
CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1), (2);
CREATE TABLE children (parent int REFERENCES parents);
INSERT INTO children VALUES (1);
CREATE TABLE orphans (parent int);
-- @session delete allow=23503
BEGIN ISOLATION LEVEL REPEATABLE READ;
INSERT INTO orphans SELECT parent FROM children WHERE parent = 1;
DELETE FROM parents WHERE id = 1;
COMMIT;
-- @session move
UPDATE children SET parent = 2;
-- @finally
SELECT count(*) = 0 FROM orphans;
