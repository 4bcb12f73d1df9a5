-- Bookings of one room must not overlap.
--
-- Each guest looks for a clash, finds none, and books. FOR UPDATE does not help: it locks the rows
-- that the query finds, and the danger is a row that does not exist yet.

-- @expect unsafe

-- @setup
CREATE TABLE bookings (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  room integer NOT NULL,
  during tstzrange NOT NULL
);

-- @session alice
\set during '[2030-05-01 10:00Z, 2030-05-01 12:00Z)'
BEGIN;
SELECT id FROM bookings WHERE room = 1 AND during && :'during' FOR UPDATE;
SELECT :ROW_COUNT = 0 AS is_free \gset
\if :is_free
  INSERT INTO bookings (room, during) VALUES (1, :'during');
\endif
COMMIT;

-- @session bob
\set during '[2030-05-01 11:00Z, 2030-05-01 13:00Z)'
BEGIN;
SELECT id FROM bookings WHERE room = 1 AND during && :'during' FOR UPDATE;
SELECT :ROW_COUNT = 0 AS is_free \gset
\if :is_free
  INSERT INTO bookings (room, during) VALUES (1, :'during');
\endif
COMMIT;

-- @invariant no two bookings of a room overlap
SELECT count(*) = 0 FROM bookings a JOIN bookings b
  ON a.id < b.id AND a.room = b.room AND a.during && b.during;

-- @finally one guest gets the room
SELECT count(*) = 1 FROM bookings;
