-- @expect fails
-- @setup
CREATE TABLE b (k int PRIMARY KEY, during int4range, EXCLUDE USING gist (during WITH &&));
INSERT INTO b VALUES (1,'[1,2)'),(2,'[2,3)');
CREATE FUNCTION f(p int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN PERFORM FROM b WHERE k = p FOR UPDATE; UPDATE b SET during = '[10,12)' WHERE k = p; EXCEPTION WHEN exclusion_violation THEN NULL; END $$;
-- @session w copies=2
SELECT f(:copy);
-- @finally
SELECT true;
