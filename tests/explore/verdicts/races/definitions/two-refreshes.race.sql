-- @expect inconclusive
-- @setup
CREATE TABLE t (id int); CREATE MATERIALIZED VIEW m AS SELECT count(*) AS c FROM t;
-- @session cron
REFRESH MATERIALIZED VIEW m;
-- @session writer
INSERT INTO t VALUES (1);
REFRESH MATERIALIZED VIEW m;
-- @finally
SELECT c = 1 FROM m;
