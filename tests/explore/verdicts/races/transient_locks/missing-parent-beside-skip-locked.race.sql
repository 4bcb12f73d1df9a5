-- @expect safe
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, state text);
CREATE TABLE notes (job int REFERENCES jobs ON DELETE CASCADE, t text);
INSERT INTO jobs VALUES (1,'new');
-- @session w
DELETE FROM jobs WHERE id = (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED);
-- @session n allow=23503
INSERT INTO notes VALUES (1,'x');
-- @finally
SELECT true;
