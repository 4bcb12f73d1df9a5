-- Find a row by its name, or create it if there is none.
--
-- Both sessions find nothing, and both insert. The unique index keeps the table right, but the
-- second gets the error 23505 and loses its work. Without the index there would be two tags.

-- @expect fails

-- @setup
CREATE TABLE tags (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE);
CREATE TABLE post_tags (post_id integer NOT NULL, tag_id bigint NOT NULL REFERENCES tags);

-- @session post copies=2
BEGIN;
SELECT min(id) AS tag FROM tags WHERE name = 'sql' \gset
\if :{?tag}
\else
  INSERT INTO tags (name) VALUES ('sql') RETURNING id AS tag \gset
\endif
INSERT INTO post_tags VALUES (:copy, :tag);
COMMIT;

-- @invariant there is one tag of that name
SELECT count(*) <= 1 FROM tags;
