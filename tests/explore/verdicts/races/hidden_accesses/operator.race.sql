-- @expect unsafe
-- @setup
CREATE TABLE items (n int); CREATE TABLE seen (n bigint);
CREATE FUNCTION count_items(int) RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM items';
CREATE OPERATOR ### (RIGHTARG = int, FUNCTION = count_items);
-- @session read
SELECT ### 1 AS n \gset
INSERT INTO seen VALUES (:n);
-- @session write
INSERT INTO items VALUES (1);
-- @finally
SELECT n = 0 FROM seen;
