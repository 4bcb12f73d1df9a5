-- @expect unsafe
-- @setup
CREATE TABLE t (id int, n int);
-- @session add copies=2
MERGE INTO t USING (VALUES (1)) v (k) ON id = k
WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (k, 1);
-- @invariant
SELECT count(*) <= 1 FROM t;
