-- The trigger turns an insert of one row into two updates, which can deadlock.
-- @expect fails
-- @setup
CREATE TABLE t (id int); CREATE TABLE counters (id int PRIMARY KEY, n int);
INSERT INTO counters VALUES (1, 0), (2, 0);
CREATE FUNCTION count_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  UPDATE counters SET n = n + 1 WHERE id = NEW.id;
  UPDATE counters SET n = n + 1 WHERE id = 3 - NEW.id; RETURN NULL; END $$;
-- @session migrator
CREATE TRIGGER count_row AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION count_row();
INSERT INTO t VALUES (1);
-- @session other
INSERT INTO t VALUES (2);
