-- The planner inlines the function, so it has no pause.
-- @expect unsafe
-- @setup
CREATE TABLE a (is_locked bool); CREATE TABLE b (is_locked bool);
CREATE FUNCTION try_lock() RETURNS bool LANGUAGE sql AS 'SELECT pg_try_advisory_xact_lock(1)';
-- @session first
INSERT INTO a VALUES (try_lock());
-- @session second
INSERT INTO b VALUES (try_lock());
-- @finally
SELECT a.is_locked FROM a;
