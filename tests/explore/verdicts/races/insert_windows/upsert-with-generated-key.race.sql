-- @expect safe
-- @setup
CREATE TABLE days (id serial PRIMARY KEY, day date CONSTRAINT one_a_day UNIQUE, n int);
-- @session count copies=2
INSERT INTO days (day, n) VALUES ('2030-01-01', 1)
  ON CONFLICT ON CONSTRAINT one_a_day DO UPDATE SET n = days.n + 1;
-- @finally
SELECT n = 2 FROM days;
