-- @expect fails
-- @setup
CREATE TABLE u (id int PRIMARY KEY, e text UNIQUE);
CREATE FUNCTION put(t text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('INSERT INTO %I VALUES (1, ''x'') ON CONFLICT (id) DO NOTHING', t); END $$;
-- @session s copies=2
SELECT put('u');
