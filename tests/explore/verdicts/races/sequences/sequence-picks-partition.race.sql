-- @expect unsafe
-- @setup
CREATE TABLE seats (id serial, owner int) PARTITION BY LIST (id);
CREATE TABLE front PARTITION OF seats FOR VALUES IN (1);
CREATE TABLE back PARTITION OF seats DEFAULT;
-- @session register copies=2
INSERT INTO seats (owner) VALUES (:copy);
-- @finally
SELECT count(*) = 1 FROM front WHERE owner = 1;
