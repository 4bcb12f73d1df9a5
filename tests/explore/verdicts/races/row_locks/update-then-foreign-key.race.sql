-- @expect fails
-- @setup
CREATE TABLE a (id int PRIMARY KEY, code int UNIQUE, b_id int); CREATE TABLE b (id int PRIMARY KEY, code int UNIQUE, a_id int REFERENCES a); ALTER TABLE a ADD FOREIGN KEY (b_id) REFERENCES b;
INSERT INTO a VALUES (1,1); INSERT INTO b VALUES (1,1);
-- @session x
UPDATE a SET code = 2, b_id = 1 WHERE id = 1;
-- @session y
UPDATE b SET code = 2, a_id = 1 WHERE id = 1;
