-- Two plain INSERTs under an exclusion constraint.
-- @expect fails
-- @setup
CREATE TABLE bookings (during int4range NOT NULL, EXCLUDE USING gist (during WITH &&));
-- @session guest copies=2 allow=23P01
INSERT INTO bookings VALUES ('[10,12)');
-- @invariant
SELECT count(*) <= 1 FROM bookings;
