-- @expect fails
-- @setup
CREATE TABLE b (k int PRIMARY KEY, during int4range, EXCLUDE USING gist (during WITH &&));
-- @session w copies=2 allow=23P01
INSERT INTO b VALUES (:copy, '[1,5)') ON CONFLICT (k) DO NOTHING;
-- @finally
SELECT true;
