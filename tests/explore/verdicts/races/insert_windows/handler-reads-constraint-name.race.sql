-- @expect safe
-- @setup
CREATE TABLE u (id int PRIMARY KEY, e text CONSTRAINT u_e UNIQUE, n int);
CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS $$ DECLARE c text; BEGIN INSERT INTO u VALUES (1, 'a', 1) ON CONFLICT (id) DO NOTHING; EXCEPTION WHEN unique_violation THEN GET STACKED DIAGNOSTICS c = CONSTRAINT_NAME; IF c <> 'u_e' THEN RAISE; END IF; END $$;
-- @session x copies=2
SELECT f();
-- @finally
SELECT true;
