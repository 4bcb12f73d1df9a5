-- @expect unsafe
-- @setup
CREATE TABLE a (tx xid8); CREATE TABLE log (mine xid8, before text, after text);
-- @session write
INSERT INTO a VALUES (pg_current_xact_id());
-- @session poll
BEGIN;
SELECT pg_current_xact_id() AS mine, pg_current_snapshot() AS before \gset
INSERT INTO log VALUES (:'mine', :'before', pg_current_snapshot());
COMMIT;
-- @finally
SELECT mine < tx OR pg_visible_in_snapshot(tx, before::pg_snapshot)
                  = pg_visible_in_snapshot(tx, after::pg_snapshot) FROM a, log;
