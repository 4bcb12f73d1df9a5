-- @expect unsafe
-- @setup
CREATE SEQUENCE s;
CREATE TABLE kv (k int PRIMARY KEY, version bigint NOT NULL DEFAULT nextval('s')); INSERT INTO kv (k) VALUES (1);
-- @session w copies=2
INSERT INTO kv (k) VALUES (1) ON CONFLICT (k) DO UPDATE SET version = excluded.version;
-- @finally the version never goes back
SELECT version = 3 FROM kv;
