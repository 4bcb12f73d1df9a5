-- @expect safe
-- @setup
CREATE TABLE t (n int); CREATE TABLE total (id int PRIMARY KEY, n int); INSERT INTO total VALUES (1, 0);
CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  UPDATE total SET n = n + (SELECT sum(n) FROM added) WHERE id = 1; RETURN NULL; END $$;
CREATE TRIGGER add AFTER INSERT ON t REFERENCING NEW TABLE AS added EXECUTE FUNCTION add();
-- @session add copies=2
INSERT INTO t VALUES (1);
-- @invariant
SELECT n = (SELECT count(*) FROM t) FROM total;
