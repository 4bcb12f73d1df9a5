-- @expect unsafe
-- @setup
CREATE TABLE seats (id serial PRIMARY KEY, owner int); INSERT INTO seats VALUES (2, 0);
-- @session register copies=2
INSERT INTO seats (owner) VALUES (:copy) ON CONFLICT DO NOTHING;
-- @finally
SELECT count(*) = 1 FROM seats WHERE owner = 1;
