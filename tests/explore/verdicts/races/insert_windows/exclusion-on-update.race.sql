-- Each UPDATE writes its index entry, and then waits for the other's.
-- @expect fails
-- @setup
CREATE TABLE bookings (id int PRIMARY KEY, during int4range, EXCLUDE USING gist (during WITH &&));
INSERT INTO bookings VALUES (1, '[1,2)'), (2, '[2,3)');
-- @session guest copies=2 allow=23P01
UPDATE bookings SET during = '[10,12)' WHERE id = :copy;
