-- @expect unsafe
-- @setup
CREATE TABLE e (id bigserial PRIMARY KEY, at timestamptz DEFAULT clock_timestamp());
-- @session w copies=2
INSERT INTO e DEFAULT VALUES;
-- @finally
SELECT NOT EXISTS (SELECT FROM e a, e b WHERE a.id < b.id AND a.at > b.at);
