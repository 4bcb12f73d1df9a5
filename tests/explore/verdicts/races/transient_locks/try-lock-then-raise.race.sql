-- @expect unsafe
-- @setup
CREATE TABLE a (id int PRIMARY KEY, balance int);
INSERT INTO a VALUES (1,10);
CREATE FUNCTION withdraw(p int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN IF NOT pg_try_advisory_xact_lock(1) THEN RETURN; END IF; IF p > 50 THEN RAISE 'limit'; END IF; UPDATE a SET balance = balance - p WHERE id = 1; END $$;
-- @session big allow=P0001
SELECT withdraw(100);
-- @session small
SELECT withdraw(5);
-- @finally
SELECT balance = 5 FROM a;
