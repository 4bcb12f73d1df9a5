-- @expect safe
-- @setup
CREATE TABLE b (k int PRIMARY KEY, during int4range, EXCLUDE USING gist (during WITH &&));
INSERT INTO b VALUES (1, '[1,2)');
-- @session w copies=2
INSERT INTO b VALUES (1, '[10,12)') ON CONFLICT (k) DO UPDATE SET during = excluded.during;
-- @finally
SELECT count(*) = 1 FROM b;
