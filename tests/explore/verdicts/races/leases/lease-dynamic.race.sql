-- @expect unsafe
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, until timestamptz); INSERT INTO jobs VALUES (1, NULL); CREATE TABLE runs ();
CREATE FUNCTION claim(name text, seconds int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE command text; n int;
BEGIN
  command := format('UPDATE %I SET until = clock_timestamp() + %L WHERE until IS NULL OR until < clock_timestamp()', name, make_interval(secs => seconds));
  EXECUTE command; GET DIAGNOSTICS n = ROW_COUNT;
  IF n = 1 THEN INSERT INTO runs DEFAULT VALUES; END IF;
END $$;
-- @session worker copies=2
SELECT claim('jobs', 30);
-- @invariant
SELECT count(*) <= 1 FROM runs;
