-- @expect unsafe
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, until timestamptz); INSERT INTO jobs VALUES (1, NULL); CREATE TABLE runs ();
CREATE FUNCTION renew() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.until = now() + TG_ARGV[0]::interval; RETURN NEW; END $$;
CREATE TRIGGER renew BEFORE UPDATE ON jobs FOR EACH ROW EXECUTE FUNCTION renew('5 s');
-- @session worker copies=2
UPDATE jobs SET id = 1 WHERE id = 1 AND (until IS NULL OR until < now());
INSERT INTO runs SELECT WHERE :ROW_COUNT = 1;
-- @invariant
SELECT count(*) <= 1 FROM runs;
