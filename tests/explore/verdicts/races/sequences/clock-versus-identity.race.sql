-- @expect unsafe
-- @setup
CREATE TABLE e (at timestamptz DEFAULT clock_timestamp(), id int GENERATED ALWAYS AS IDENTITY);
-- @session w copies=2
INSERT INTO e DEFAULT VALUES;
-- @finally
SELECT NOT EXISTS (SELECT FROM e a, e b WHERE a.id < b.id AND a.at > b.at);
