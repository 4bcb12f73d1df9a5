-- @expect fails
-- @setup
CREATE TABLE b (k int PRIMARY KEY, during int4range, EXCLUDE USING gist (during WITH &&));
INSERT INTO b VALUES (1,'[1,2)'),(2,'[2,3)');
-- @session w copies=2 allow=23P01
INSERT INTO b VALUES (:copy, '[10,12)') ON CONFLICT (k) DO UPDATE SET during = excluded.during;
-- @finally
SELECT true;
