-- The rollback of the block leaves no lock to show that it read the table.
-- @expect unsafe
-- @setup
CREATE TABLE names (name text PRIMARY KEY); INSERT INTO names VALUES ('x');
CREATE TABLE log (n bigint);
CREATE FUNCTION how_many() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE n bigint;
BEGIN n := (SELECT count(*) FROM names); RAISE 'undo'; EXCEPTION WHEN others THEN RETURN n;
END $$;
-- @session look
BEGIN;
INSERT INTO log VALUES (how_many());
COMMIT;
-- @session add
INSERT INTO names VALUES ('y');
-- @finally
SELECT n = 1 FROM log;
