-- @expect unsafe
-- @setup
CREATE TABLE log (id serial, at timestamptz);
-- @session write copies=2
BEGIN;
WITH t AS (SELECT now() AS at) INSERT INTO log (at) SELECT at FROM t;
COMMIT;
-- @finally ids and times agree
SELECT NOT EXISTS (SELECT FROM log a, log b WHERE a.id < b.id AND a.at > b.at);
