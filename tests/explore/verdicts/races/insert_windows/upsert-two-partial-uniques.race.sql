-- @expect fails
-- @setup
CREATE TABLE u (id serial PRIMARY KEY, owner int, is_default bool, is_active bool);
CREATE UNIQUE INDEX ON u (owner) WHERE is_default;
CREATE UNIQUE INDEX ON u (owner) WHERE is_active;
-- @session w copies=2
INSERT INTO u (owner, is_default, is_active) VALUES (1, true, true) ON CONFLICT (owner) WHERE is_default DO NOTHING;
-- @finally
SELECT true;
