-- Bookings of one room must not overlap: let an exclusion constraint say so.
--
-- It holds for every writer and at every isolation level. The second insert waits for the first,
-- and then inserts nothing: no row back means that the room is taken. Without ON CONFLICT, two
-- inserts at the very same moment can deadlock. Above READ COMMITTED, start again on 40001.

-- @expect safe

-- @setup
CREATE EXTENSION btree_gist;
CREATE TABLE bookings (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  room integer NOT NULL,
  during tstzrange NOT NULL,
  CONSTRAINT no_overlap EXCLUDE USING gist (room WITH =, during WITH &&)
);

-- @session alice
\set during '[2030-05-01 10:00Z, 2030-05-01 12:00Z)'
INSERT INTO bookings (room, during) VALUES (1, :'during')
  ON CONFLICT ON CONSTRAINT no_overlap DO NOTHING RETURNING id;

-- @session bob
\set during '[2030-05-01 11:00Z, 2030-05-01 13:00Z)'
INSERT INTO bookings (room, during) VALUES (1, :'during')
  ON CONFLICT ON CONSTRAINT no_overlap DO NOTHING RETURNING id;

-- @invariant no two bookings of a room overlap
SELECT count(*) = 0 FROM bookings a JOIN bookings b
  ON a.id < b.id AND a.room = b.room AND a.during && b.during;

-- @finally one guest gets the room
SELECT count(*) = 1 FROM bookings;
