-- @expect unsafe
-- @setup
CREATE TABLE j (id int PRIMARY KEY);
INSERT INTO j VALUES (1);
CREATE TABLE done (id int);
CREATE VIEW next_job AS SELECT id FROM j WHERE NOT EXISTS (SELECT FROM done WHERE done.id = j.id) LIMIT 1 FOR UPDATE SKIP LOCKED;
CREATE FUNCTION work() RETURNS void LANGUAGE plpgsql AS $$ DECLARE v int; BEGIN SELECT id INTO v FROM next_job; IF found THEN INSERT INTO done VALUES (v); END IF; END $$;
-- @session x copies=2
SELECT work();
-- @invariant
SELECT count(*) <= 1 FROM done;
