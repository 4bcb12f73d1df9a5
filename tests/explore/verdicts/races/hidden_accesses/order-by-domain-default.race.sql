-- Only the start times of the two transactions relate them.
-- @expect unsafe
-- @setup
CREATE DOMAIN moment AS timestamptz DEFAULT now();
CREATE TABLE a (at moment); CREATE TABLE b (at moment);
-- @session first
INSERT INTO a DEFAULT VALUES;
-- @session second
INSERT INTO b DEFAULT VALUES;
-- @finally
SELECT a.at < b.at FROM a, b;
