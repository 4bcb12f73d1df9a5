-- @expect unsafe
-- @setup
CREATE TABLE acc (id int PRIMARY KEY, bal int); INSERT INTO acc VALUES (1,10);
CREATE TABLE price (id int PRIMARY KEY, n int); INSERT INTO price VALUES (1,5);
CREATE TABLE seen (bal int, ok bool);
CREATE FUNCTION get_price(k int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT n FROM price WHERE id=k); END $$;
CREATE FUNCTION get_balance() RETURNS int LANGUAGE sql STABLE AS 'SELECT bal FROM acc WHERE id=1';
CREATE FUNCTION can_afford(amount int) RETURNS bool LANGUAGE sql AS 'SELECT amount > 0 AND get_balance() >= amount';
-- @session a
SELECT bal, can_afford(get_price(1)) AS ok FROM acc WHERE id=1 \gset
INSERT INTO seen VALUES (:bal, :'ok');
-- @session b
UPDATE acc SET bal=0 WHERE id=1;
-- @finally
SELECT ok = (bal >= 5) FROM seen;
