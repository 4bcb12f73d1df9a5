-- @expect unsafe
-- @setup
CREATE SEQUENCE q; CREATE TABLE blocks (lo bigint, hi bigint);
-- @session s copies=2
SELECT setval('q', nextval('q') + 9) AS hi \gset
INSERT INTO blocks VALUES (:hi - 9, :hi);
-- @invariant
SELECT count(*) < 2 OR max(lo) > min(hi) FROM blocks;
