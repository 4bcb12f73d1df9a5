-- @expect unsafe
-- @setup
CREATE TABLE j (id int PRIMARY KEY);
INSERT INTO j VALUES (1);
CREATE TABLE done (id int);
CREATE FUNCTION is_done(int) RETURNS bool LANGUAGE sql AS 'SELECT EXISTS (SELECT FROM done WHERE id = $1)';
CREATE FUNCTION work() RETURNS void LANGUAGE plpgsql AS $$ DECLARE v int; BEGIN SELECT id INTO v FROM j WHERE NOT is_done(id) LIMIT 1 FOR UPDATE SKIP LOCKED; IF found THEN INSERT INTO done VALUES (v); END IF; END $$;
-- @session x copies=2
SELECT work();
-- @invariant
SELECT count(*) <= 1 FROM done;
