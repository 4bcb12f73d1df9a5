-- Find a row or create it: insert with ON CONFLICT DO NOTHING, and then select.
--
-- The insert waits for a rival's, and then does nothing. The SELECT must be a statement of its own:
-- joined to the insert by WITH, it would have a snapshot from before the wait, and find no row.
-- Above READ COMMITTED the insert fails with 40001 instead, and the session starts again.

-- @expect safe

-- @setup
CREATE TABLE tags (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE);
CREATE TABLE post_tags (post_id integer NOT NULL, tag_id bigint NOT NULL REFERENCES tags);

-- @session post copies=2 retry=40001
BEGIN;
INSERT INTO tags (name) VALUES ('sql') ON CONFLICT (name) DO NOTHING;
SELECT id AS tag FROM tags WHERE name = 'sql' \gset
INSERT INTO post_tags VALUES (:copy, :tag);
COMMIT;

-- @invariant there is one tag of that name
SELECT count(*) <= 1 FROM tags;

-- @finally both posts have the one tag
SELECT count(*) = 2 AND count(DISTINCT tag_id) = 1 FROM post_tags;
