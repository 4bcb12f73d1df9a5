-- @expect fails
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1,0),(2,0); INSERT INTO b VALUES (1,0),(2,0);
-- @session x
MERGE INTO a USING (VALUES (1,true),(2,false)) v(i,keep) ON id = i WHEN MATCHED AND keep THEN UPDATE SET n = 1 WHEN MATCHED THEN DELETE;
-- @session y
SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_seqscan = off;
MERGE INTO a USING (VALUES (2,true),(1,false)) v(i,keep) ON id = i WHEN MATCHED AND keep THEN UPDATE SET n = 1 WHEN MATCHED THEN DELETE;
-- @finally
SELECT true;
