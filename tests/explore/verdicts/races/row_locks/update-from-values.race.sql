-- The key is compared with a column of a VALUES list, so the UPDATE writes several rows.
-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT g, 0 FROM generate_series(1, 5000) g;
-- @session batch copies=2
UPDATE t SET n = 1 FROM (VALUES (:copy), (3 - :copy)) v (k) WHERE t.id = v.k;
