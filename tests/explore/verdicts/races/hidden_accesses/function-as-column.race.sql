-- @expect unsafe
-- @setup
CREATE TABLE orders (id int); INSERT INTO orders VALUES (1);
CREATE TABLE items (order_id int); CREATE TABLE seen (n bigint);
CREATE FUNCTION item_count(orders) RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM items';
-- @session read
INSERT INTO seen SELECT o.item_count FROM orders o;
-- @session write
INSERT INTO items VALUES (1);
-- @finally
SELECT n = 0 FROM seen;
