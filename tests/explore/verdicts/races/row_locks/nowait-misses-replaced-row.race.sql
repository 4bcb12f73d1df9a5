-- The row is replaced between the snapshot and the lock, so the SELECT finds neither version.
-- @expect fails
-- @setup
CREATE TABLE settings (name text PRIMARY KEY, value int); INSERT INTO settings VALUES ('limit', 1);
-- @session replace
BEGIN; DELETE FROM settings WHERE name = 'limit'; INSERT INTO settings VALUES ('limit', 2); COMMIT;
-- @session read allow=55P03
SELECT value FROM settings WHERE name = 'limit' FOR UPDATE NOWAIT \gset
-- @finally
SELECT true;
