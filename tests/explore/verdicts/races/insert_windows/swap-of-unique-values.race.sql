-- @expect inconclusive
-- @setup
CREATE TABLE a (id int PRIMARY KEY, code int UNIQUE); INSERT INTO a VALUES (1,1),(2,2);
CREATE TABLE log (id int);
-- @session x allow=23505
INSERT INTO log VALUES (1);
UPDATE a SET code = 2 WHERE id = 1;
-- @session y allow=23505
UPDATE a SET code = 1 WHERE id = 2;
