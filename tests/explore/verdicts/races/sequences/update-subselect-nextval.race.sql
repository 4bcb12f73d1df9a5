-- @expect unsafe
-- @setup
CREATE SEQUENCE s;
CREATE TABLE kv (k int PRIMARY KEY, version bigint);
INSERT INTO kv VALUES (1, nextval('s'));
-- @session w copies=2
WITH v AS (SELECT nextval('s') AS n) UPDATE kv SET version = v.n FROM v WHERE k = 1;
-- @finally
SELECT version = 3 FROM kv;
