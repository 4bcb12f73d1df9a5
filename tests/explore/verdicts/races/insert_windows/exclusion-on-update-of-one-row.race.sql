-- @expect safe
-- @setup
CREATE TABLE bookings (id int PRIMARY KEY, during int4range, EXCLUDE USING gist (during WITH &&));
INSERT INTO bookings VALUES (1, '[1,2)');
-- @session guest copies=2
UPDATE bookings SET during = '[10,12)' WHERE id = 1;
