-- @expect fails
-- @setup
CREATE TABLE log ();
-- @session add copies=2
SELECT set_config('app.key', :'copy', false);
DO $$ DECLARE k int := current_setting('app.key'); BEGIN
  PERFORM pg_advisory_xact_lock(k); PERFORM pg_advisory_xact_lock(3 - k); INSERT INTO log DEFAULT VALUES;
EXCEPTION WHEN OTHERS THEN RAISE; END $$;
