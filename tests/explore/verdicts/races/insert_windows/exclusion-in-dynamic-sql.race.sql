-- @expect fails
-- @setup
CREATE TABLE bookings (r int4range, EXCLUDE USING gist (r WITH &&));
CREATE FUNCTION book(t text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('INSERT INTO %I VALUES ($1)', t) USING int4range(1,5); END $$;
-- @session s copies=2 allow=23P01
SELECT book('bookings');
