-- @expect unsafe
-- @setup
CREATE TABLE j (id int PRIMARY KEY);
INSERT INTO j VALUES (1);
CREATE TABLE done (id int);
CREATE FUNCTION work() RETURNS void LANGUAGE plpgsql AS $$ DECLARE v int; BEGIN v := id FROM j WHERE NOT EXISTS (SELECT FROM done WHERE done.id = j.id) LIMIT 1 FOR UPDATE SKIP LOCKED; IF v IS NOT NULL THEN INSERT INTO done VALUES (v); END IF; END $$;
-- @session x copies=2
SELECT work();
-- @invariant
SELECT count(*) <= 1 FROM done;
