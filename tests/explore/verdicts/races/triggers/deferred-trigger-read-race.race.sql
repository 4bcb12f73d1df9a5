-- @expect unsafe
-- @setup
CREATE TABLE d (id int PRIMARY KEY, on_call bool);
INSERT INTO d VALUES (1,true),(2,true);
CREATE FUNCTION chk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NOT EXISTS (SELECT FROM d WHERE on_call) THEN RAISE 'none'; END IF; RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER c AFTER UPDATE ON d INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION chk();
-- @session w copies=2 allow=P0001
BEGIN; UPDATE d SET on_call = false WHERE id = :copy; COMMIT AND CHAIN; COMMIT;
-- @invariant
SELECT bool_or(on_call) FROM d;
