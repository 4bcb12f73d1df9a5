-- @expect unsafe
-- @setup
CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.t AS SELECT 1 AS id; CREATE TABLE b.t (id int);
CREATE TABLE seen (n bigint);
-- @session read
INSERT INTO seen SELECT count(*) FROM a.t, b.t WHERE a.t.id = 1;
-- @session write
INSERT INTO b.t VALUES (2);
-- @finally
SELECT n = 0 FROM seen;
