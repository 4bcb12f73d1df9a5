-- @expect unsafe
-- @setup
CREATE TABLE o (id bigserial PRIMARY KEY, tx xid8 DEFAULT pg_current_xact_id());
-- The first call of nextval writes WAL, and so assigns a transaction id at once.
-- @session x copies=3
INSERT INTO o DEFAULT VALUES;
-- @finally
SELECT NOT EXISTS (SELECT FROM o a, o b WHERE a.id < b.id AND a.tx > b.tx);
