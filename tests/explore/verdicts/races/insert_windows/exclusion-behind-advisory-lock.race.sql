-- The second insert waits in its trigger, before it has written its row.
-- @expect safe
-- @setup
CREATE TABLE bookings (during int4range NOT NULL, EXCLUDE USING gist (during WITH &&));
CREATE FUNCTION lock_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  PERFORM pg_advisory_xact_lock(1); RETURN NEW; END $$;
CREATE TRIGGER lock_room BEFORE INSERT ON bookings FOR EACH ROW EXECUTE FUNCTION lock_room();
-- @session guest copies=2 allow=23P01
INSERT INTO bookings VALUES ('[10,12)');
