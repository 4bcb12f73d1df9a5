-- After both single-row updates, the heap order decides the order of the bulk update.
-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0);
-- @session first
UPDATE t SET n = 1 WHERE id = 1;
SELECT sum(n) = 2 AS is_ready FROM t \gset
\if :is_ready
  UPDATE t SET n = 1;
\endif
-- @session second
UPDATE t SET n = 1 WHERE id = 2;
SELECT sum(n) = 2 AS is_ready FROM t \gset
\if :is_ready
  SELECT count(*) FROM (SELECT FROM t ORDER BY id FOR UPDATE) l;
\endif
