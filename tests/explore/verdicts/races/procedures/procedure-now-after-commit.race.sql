-- @expect unsafe
-- @setup
CREATE TABLE kv (k int PRIMARY KEY, at timestamptz, previous timestamptz);
INSERT INTO kv VALUES (1, '2000-01-01', '1999-01-01');
CREATE PROCEDURE w() LANGUAGE plpgsql AS $$ BEGIN UPDATE kv SET at = now(), previous = at WHERE k = 1; COMMIT; END $$;
-- @session w copies=2
CALL w();
-- @invariant
SELECT at >= previous FROM kv;
