-- The rows differ in the second unique index.
-- @expect safe
-- @setup
CREATE TABLE users (id int PRIMARY KEY, email text); CREATE UNIQUE INDEX ON users (lower(email));
-- @session login copies=2
INSERT INTO users VALUES (7, 'user' || :copy) ON CONFLICT (id) DO NOTHING;
