-- The two inserts touch different tables, and only the clock relates them.
-- @expect unsafe
-- @setup
CREATE TABLE a (at timestamptz DEFAULT clock_timestamp());
CREATE TABLE b (at timestamptz DEFAULT clock_timestamp());
-- @session first
INSERT INTO a DEFAULT VALUES;
-- @session second
INSERT INTO b DEFAULT VALUES;
-- @finally
SELECT a.at < b.at FROM a, b;
