-- The version follows the snapshot, and the time follows the arrival, so their orders can differ.
-- @expect unsafe
-- @setup
CREATE TABLE versions (number int PRIMARY KEY, at timestamptz DEFAULT statement_timestamp());
-- @session append copies=2 allow=23505
INSERT INTO versions (number) SELECT coalesce(max(number), 0) + 1 FROM versions;
-- @invariant
SELECT NOT EXISTS (SELECT FROM versions a, versions b WHERE a.number < b.number AND a.at > b.at);
