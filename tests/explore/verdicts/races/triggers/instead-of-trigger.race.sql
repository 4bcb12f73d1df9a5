-- @expect unsafe
-- @setup
CREATE TABLE t (n int); CREATE VIEW v AS TABLE t;
CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF NOT EXISTS (TABLE t) AND pg_try_advisory_xact_lock(1) THEN INSERT INTO t VALUES (1); END IF; RETURN NEW; END $$;
CREATE TRIGGER add INSTEAD OF INSERT ON v FOR EACH ROW EXECUTE FUNCTION add();
-- @session add copies=2
INSERT INTO v VALUES (1);
-- @invariant
SELECT count(*) <= 1 FROM t;
