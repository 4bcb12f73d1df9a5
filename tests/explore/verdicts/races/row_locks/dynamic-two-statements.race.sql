-- Each statement of one command takes a snapshot of its own.
-- @expect unsafe
-- @setup
CREATE TABLE t (n int); CREATE TABLE seen (n int);
CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE sql; END $$;
-- @session reader
SELECT run($$SELECT set_config('app.n', count(*)::text, true) FROM t; -- The first count.
  SELECT set_config('app.n', (count(*) - current_setting('app.n')::int)::text, false) FROM t$$);
INSERT INTO seen VALUES (current_setting('app.n')::int);
-- @session writer
INSERT INTO t VALUES (1);
-- @finally
SELECT n = 0 FROM seen;
