-- @expect unsafe
-- @setup
CREATE TABLE t (id serial, name text); CREATE TABLE winners (name text);
CREATE FUNCTION pick() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO winners SELECT NEW.name WHERE NEW.id = 1; RETURN NEW; END $$;
CREATE TRIGGER pick AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION pick();
-- @session add copies=2
INSERT INTO t (name) VALUES (:'copy');
-- @finally
SELECT name = '1' FROM winners;
