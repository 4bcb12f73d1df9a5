-- At least one doctor must stay on call. This is the textbook write skew.
--
-- Each doctor sees that the other is on call, and leaves. They update different rows, so even
-- REPEATABLE READ finds no conflict. The variable copy is 1 in one session and 2 in the other.

-- @expect unsafe

-- @setup
CREATE TABLE doctors (id integer PRIMARY KEY, on_call boolean NOT NULL);
INSERT INTO doctors VALUES (1, true), (2, true);

-- @session doctor copies=2
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT count(*) > 1 AS can_leave FROM doctors WHERE on_call \gset
\if :can_leave
  UPDATE doctors SET on_call = false WHERE id = :copy;
\endif
COMMIT;

-- @invariant someone is on call
SELECT count(*) >= 1 FROM doctors WHERE on_call;

-- @finally one doctor has left
SELECT count(*) = 1 FROM doctors WHERE NOT on_call;
