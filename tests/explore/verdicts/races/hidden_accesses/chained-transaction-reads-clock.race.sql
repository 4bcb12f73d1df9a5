-- @expect unsafe
-- @setup
CREATE TABLE t (who text, at timestamptz);
-- @session a
BEGIN;
INSERT INTO t VALUES ('a1', now());
COMMIT AND CHAIN;
INSERT INTO t VALUES ('a2', now());
COMMIT;
-- @session b
INSERT INTO t VALUES ('b', now());
-- @finally
SELECT string_agg(who, ',' ORDER BY at) <> 'a1,b,a2' FROM t;
