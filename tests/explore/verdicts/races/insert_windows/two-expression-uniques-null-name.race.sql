-- @expect safe
-- @setup
CREATE TABLE u (id serial PRIMARY KEY, email text, name text); CREATE UNIQUE INDEX ON u (lower(email)); CREATE UNIQUE INDEX ON u (lower(name));
-- @session s copies=2
INSERT INTO u (email) VALUES ('a') ON CONFLICT (lower(email)) DO NOTHING;
-- @finally
SELECT true;
