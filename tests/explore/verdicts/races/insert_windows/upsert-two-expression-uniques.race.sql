-- @expect fails
-- @setup
CREATE TABLE u (id serial PRIMARY KEY, email text, name text, n int);
CREATE UNIQUE INDEX ON u (lower(email));
CREATE UNIQUE INDEX ON u (lower(name));
-- @session w copies=2
INSERT INTO u (email, name, n) VALUES ('a', 'b', 1) ON CONFLICT (lower(email)) DO UPDATE SET n = u.n + 1;
-- @finally
SELECT true;
