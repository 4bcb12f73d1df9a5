-- @expect unsafe
-- @setup
CREATE TABLE src (id int PRIMARY KEY, n int);
INSERT INTO src VALUES (1,0);
CREATE TABLE cache (id int PRIMARY KEY, n int, at timestamptz);
INSERT INTO cache VALUES (1,0);
CREATE FUNCTION t() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.at := now(); RETURN NEW; END $$;
CREATE TRIGGER t BEFORE UPDATE ON cache FOR EACH ROW EXECUTE FUNCTION t();
CREATE FUNCTION cur() RETURNS int LANGUAGE sql AS 'SELECT n FROM src WHERE id = 1';
-- @session x copies=2
UPDATE src SET n = n + 1 WHERE id = 1;
UPDATE cache SET n = (SELECT cur()) WHERE id = 1;
-- @finally
SELECT n = 2 FROM cache;
