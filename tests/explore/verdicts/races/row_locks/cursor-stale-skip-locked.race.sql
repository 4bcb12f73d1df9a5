-- @expect unsafe
-- @setup
CREATE TABLE j (id int PRIMARY KEY);
INSERT INTO j VALUES (1);
CREATE TABLE done (id int);
CREATE FUNCTION work() RETURNS void LANGUAGE plpgsql AS $$ DECLARE c CURSOR FOR SELECT id FROM j WHERE NOT EXISTS (SELECT FROM done WHERE done.id = j.id) FOR UPDATE SKIP LOCKED; BEGIN FOR r IN c LOOP INSERT INTO done VALUES (r.id); END LOOP; END $$;
-- @session x copies=2
SELECT work();
-- @invariant
SELECT count(*) <= 1 FROM done;
