-- @expect unsafe
-- @setup
CREATE TABLE members (id int PRIMARY KEY, is_admin bool);
INSERT INTO members VALUES (1, true), (2, true);
CREATE FUNCTION require_admin() RETURNS trigger LANGUAGE plpgsql STABLE AS $$ BEGIN
    IF NOT EXISTS (SELECT FROM members WHERE is_admin) THEN RAISE 'no admin'; END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER require_admin AFTER UPDATE ON members DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION require_admin();
-- @session demote copies=2 allow=P0001
UPDATE members SET is_admin = false WHERE id = :copy;
-- @finally
SELECT bool_or(is_admin) FROM members;
