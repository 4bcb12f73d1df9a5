-- @expect fails
-- @setup
CREATE TABLE w (id int PRIMARY KEY, k int UNIQUE, n int, updated_at timestamptz); INSERT INTO w VALUES (1,2,0),(2,1,0);
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.updated_at := now(); RETURN NEW; END $$;
CREATE TRIGGER z BEFORE UPDATE ON w FOR EACH ROW EXECUTE FUNCTION touch();
-- @session x
SET enable_seqscan = off; SET enable_bitmapscan = off;
UPDATE w SET n = n + 1 WHERE id > 0;
-- @session y
SET enable_seqscan = off; SET enable_bitmapscan = off;
UPDATE w SET n = n + 1 WHERE k > 0;
-- @finally
SELECT sum(n) > 0 FROM w;
