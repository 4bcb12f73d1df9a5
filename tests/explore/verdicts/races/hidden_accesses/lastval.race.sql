-- No statement names the column, but lastval() returns its value.
-- @expect unsafe
-- @setup
CREATE TABLE tickets (id serial); CREATE TABLE seen (n bigint);
-- @session first
INSERT INTO tickets DEFAULT VALUES;
INSERT INTO seen VALUES (lastval());
-- @session second
INSERT INTO tickets DEFAULT VALUES;
-- @finally
SELECT n = 1 FROM seen;
