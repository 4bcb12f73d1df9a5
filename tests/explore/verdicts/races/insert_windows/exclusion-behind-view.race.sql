-- @expect fails
-- @setup
CREATE TABLE bookings (r int4range, EXCLUDE USING gist (r WITH &&));
CREATE VIEW v AS SELECT * FROM bookings;
-- @session s copies=2 allow=23P01
INSERT INTO v VALUES (int4range(1,5));
