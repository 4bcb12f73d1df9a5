-- @expect fails
-- @setup
CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1);
CREATE TABLE children (parent int REFERENCES parents ON DELETE CASCADE);
INSERT INTO children VALUES (1);
CREATE TABLE holds (n int);
CREATE FUNCTION check_hold() RETURNS trigger LANGUAGE plpgsql STABLE AS $$ BEGIN
    IF EXISTS (SELECT FROM holds) THEN RAISE 'on hold'; END IF;
    RETURN OLD;
END $$;
CREATE TRIGGER check_hold BEFORE DELETE ON children FOR EACH ROW EXECUTE FUNCTION check_hold();
-- @session delete
DELETE FROM parents WHERE id = 1 AND NOT EXISTS (SELECT FROM holds);
-- @session hold
INSERT INTO holds VALUES (1);
-- @finally
SELECT true;
