-- @expect fails
-- @setup
CREATE TABLE users (id int PRIMARY KEY, email text); CREATE UNIQUE INDEX ON users (lower(email));
-- @session first
INSERT INTO users VALUES (7, 'ada') ON CONFLICT (id) DO NOTHING;
-- @session second
INSERT INTO users VALUES (7, 'ADA') ON CONFLICT (id) DO NOTHING;
