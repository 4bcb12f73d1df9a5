-- @expect unsafe
-- @setup
CREATE TABLE kv (k int PRIMARY KEY, n int, at timestamptz, previous timestamptz);
INSERT INTO kv VALUES (1, 0, '2000-01-01', '1999-01-01');
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.previous := OLD.at; NEW.at := statement_timestamp(); RETURN NEW; END $$;
CREATE TRIGGER t BEFORE UPDATE ON kv FOR EACH ROW EXECUTE FUNCTION touch();
-- @session w copies=2
UPDATE kv SET n = n + 1 WHERE k = 1;
-- @invariant
SELECT at >= previous FROM kv;
