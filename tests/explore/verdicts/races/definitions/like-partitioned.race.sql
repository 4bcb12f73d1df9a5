-- @expect inconclusive
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int);
CREATE TABLE b (id int PRIMARY KEY, n int);
INSERT INTO a VALUES (1,0),(2,0);
INSERT INTO b VALUES (1,0),(2,0);
-- @session x
CREATE TABLE p (LIKE a INCLUDING ALL) PARTITION BY RANGE (id);
INSERT INTO b VALUES (5,5);
