-- @expect inconclusive
-- @setup
CREATE TABLE slots (id int PRIMARY KEY); INSERT INTO slots VALUES (0), (1);
-- @session take copies=2
DELETE FROM slots WHERE id = (SELECT extract(microseconds FROM clock_timestamp())::int % 1);
-- @finally
SELECT true;
