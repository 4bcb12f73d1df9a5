-- The partial index has no entry for these rows.
-- @expect safe
-- @setup
CREATE TABLE addresses (owner int, name text, is_default bool, PRIMARY KEY (owner, name));
CREATE UNIQUE INDEX ON addresses (owner) WHERE is_default;
-- @session save copies=2
INSERT INTO addresses VALUES (1, 'home', false) ON CONFLICT (owner, name) DO NOTHING;
