-- @expect fails
-- @setup
CREATE TABLE w (id int PRIMARY KEY, k int UNIQUE, n int); INSERT INTO w VALUES (1,2,0),(2,1,0); CREATE TABLE log (id int);
CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW IS NOT DISTINCT FROM OLD THEN RETURN NULL; END IF; RETURN NEW; END $$; CREATE TRIGGER z BEFORE UPDATE ON w FOR EACH ROW EXECUTE FUNCTION skip();
-- @session x
SET enable_seqscan = off; SET enable_bitmapscan = off;
UPDATE w SET n = 0 WHERE id > 0;
INSERT INTO log VALUES (1);
-- @session y
SET enable_seqscan = off; SET enable_bitmapscan = off;
UPDATE w SET n = 0 WHERE k > 0;
