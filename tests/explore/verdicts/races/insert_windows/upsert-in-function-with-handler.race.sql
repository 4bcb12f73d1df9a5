-- @expect safe
-- @setup
CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE);
CREATE FUNCTION register() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO users VALUES (7, 'ada') ON CONFLICT (id) DO NOTHING;
EXCEPTION WHEN unique_violation THEN NULL; END $$;
-- @session login copies=2
SELECT register();
-- @finally
SELECT count(*) = 1 FROM users;
