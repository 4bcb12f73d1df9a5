-- @expect unsafe
-- @setup
CREATE TABLE log (id serial, at timestamptz);
CREATE FUNCTION write_log() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  EXECUTE 'INSERT INTO log (at) VALUES (now())'; END $$;
-- @session write copies=2
SELECT write_log();
-- @finally
SELECT NOT EXISTS (SELECT FROM log a, log b WHERE a.id < b.id AND a.at > b.at);
