-- Five sessions, each of which reads and writes only its own table.
-- @setup
CREATE TABLE counter_1 AS SELECT 0 AS n;
CREATE TABLE counter_2 AS SELECT 0 AS n;
CREATE TABLE counter_3 AS SELECT 0 AS n;
CREATE TABLE counter_4 AS SELECT 0 AS n;
CREATE TABLE counter_5 AS SELECT 0 AS n;

-- @session increment_1
BEGIN;
SELECT n FROM counter_1 \gset
UPDATE counter_1 SET n = :n + 1;
COMMIT;

-- @session increment_2
BEGIN;
SELECT n FROM counter_2 \gset
UPDATE counter_2 SET n = :n + 1;
COMMIT;

-- @session increment_3
BEGIN;
SELECT n FROM counter_3 \gset
UPDATE counter_3 SET n = :n + 1;
COMMIT;

-- @session increment_4
BEGIN;
SELECT n FROM counter_4 \gset
UPDATE counter_4 SET n = :n + 1;
COMMIT;

-- @session increment_5
BEGIN;
SELECT n FROM counter_5 \gset
UPDATE counter_5 SET n = :n + 1;
COMMIT;

-- @finally every counter is incremented once
SELECT bool_and(n = 1) FROM (
  TABLE counter_1 UNION ALL TABLE counter_2 UNION ALL TABLE counter_3
  UNION ALL TABLE counter_4 UNION ALL TABLE counter_5
) counters;

-- @expect safe
