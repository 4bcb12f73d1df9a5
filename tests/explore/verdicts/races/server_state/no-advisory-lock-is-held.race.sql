-- The sessions take no advisory lock, so pg_locks shows none: in a statement, a view or a routine.
-- @expect safe
-- @setup
CREATE TABLE counts (n bigint);
CREATE VIEW advisory_locks AS SELECT pid FROM pg_locks WHERE locktype = 'advisory';
CREATE FUNCTION count_waits() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN
    RETURN (SELECT count(*) FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND NOT granted);
END $$;
-- @session direct
INSERT INTO counts SELECT count(*) FROM pg_locks WHERE pg_locks.locktype = 'advisory';
-- @session indirect
INSERT INTO counts SELECT count(*) + count_waits() FROM advisory_locks;
-- @invariant
SELECT coalesce(sum(n), 0) = 0 AND NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory')
FROM counts;
