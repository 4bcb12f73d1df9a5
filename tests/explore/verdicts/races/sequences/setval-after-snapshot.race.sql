-- @expect unsafe
-- @setup
CREATE SEQUENCE q; CREATE TABLE o (id int); INSERT INTO o VALUES (nextval('q'));
-- @session x
SELECT setval('q', greatest(last_value, 1)) FROM q;
-- @session y
INSERT INTO o VALUES (nextval('q'));
INSERT INTO o VALUES (nextval('q'));
-- @invariant
SELECT count(*) = count(DISTINCT id) FROM o;
