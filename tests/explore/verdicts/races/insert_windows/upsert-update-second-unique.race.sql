-- @expect inconclusive
-- @setup
CREATE TABLE u (id int PRIMARY KEY, e text UNIQUE);
INSERT INTO u VALUES (1,'a'),(2,'b');
-- @session x copies=2 allow=23505
INSERT INTO u VALUES (:copy, CASE :copy WHEN 1 THEN 'b' ELSE 'a' END) ON CONFLICT (id) DO UPDATE SET e = excluded.e;
INSERT INTO u VALUES (10 + :copy, NULL);
-- @session z
INSERT INTO u VALUES (20, NULL);
-- @finally
SELECT true;
