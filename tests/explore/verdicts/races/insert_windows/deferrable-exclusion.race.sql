-- @expect fails
-- @setup
CREATE TABLE bookings (during int4range NOT NULL, EXCLUDE USING gist (during WITH &&) DEFERRABLE INITIALLY IMMEDIATE);
-- @session guest copies=2 allow=23P01
INSERT INTO bookings VALUES ('[10,12)');
