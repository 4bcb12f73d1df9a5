-- @expect fails
-- @setup
CREATE TABLE a (id int PRIMARY KEY, balance int);
INSERT INTO a VALUES (1,10);
CREATE TABLE log (id int);
CREATE FUNCTION withdraw(p int) RETURNS void LANGUAGE plpgsql AS $$ DECLARE b int; BEGIN SELECT balance INTO b FROM a WHERE id = 1 FOR UPDATE NOWAIT; IF b < p THEN RAISE 'insufficient'; END IF; UPDATE a SET balance = b - p WHERE id = 1; END $$;
-- @session big allow=P0001,55P03
SELECT withdraw(100);
-- @session small
SELECT withdraw(5);
-- @finally
SELECT true;
