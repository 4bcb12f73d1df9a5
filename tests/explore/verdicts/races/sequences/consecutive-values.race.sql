-- @expect unsafe
-- @setup
CREATE SEQUENCE q; CREATE TABLE blocks (lo bigint, hi bigint);
-- @session s copies=2
SELECT min(v) AS lo, max(v) AS hi FROM (SELECT nextval('q') v FROM generate_series(1,2)) s \gset
INSERT INTO blocks VALUES (:lo, :hi);
-- @invariant
SELECT count(*) = 0 FROM blocks WHERE hi <> lo + 1;
