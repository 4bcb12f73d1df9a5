-- @expect safe
-- @setup
CREATE TABLE jobs (id int PRIMARY KEY, state text, n int DEFAULT 0);
INSERT INTO jobs VALUES (1,'new');
CREATE FUNCTION claim() RETURNS int LANGUAGE plpgsql AS $$ DECLARE j int; BEGIN
SELECT id INTO STRICT j FROM jobs WHERE state='new' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED;
UPDATE jobs SET state='run', n=n+1 WHERE id=j; RETURN j; END $$;
-- @session s copies=2 allow=P0002
SELECT claim();
-- @finally
SELECT n=1 FROM jobs;
