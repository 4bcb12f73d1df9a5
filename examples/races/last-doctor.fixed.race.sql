-- At least one doctor must stay on call: use SERIALIZABLE, and start again on 40001.
--
-- The server notices that each transaction has read what the other writes, and fails one. Its next
-- attempt sees the truth. Every writer of the table must be SERIALIZABLE, and must retry the whole
-- transaction, the read included. The example last-admin solves the same need with a lock.

-- @expect safe

-- @setup
CREATE TABLE doctors (id integer PRIMARY KEY, on_call boolean NOT NULL);
INSERT INTO doctors VALUES (1, true), (2, true);

-- @session doctor copies=2 retry=40001
BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT count(*) > 1 AS can_leave FROM doctors WHERE on_call \gset
\if :can_leave
  UPDATE doctors SET on_call = false WHERE id = :copy;
\endif
COMMIT;

-- @invariant someone is on call
SELECT count(*) >= 1 FROM doctors WHERE on_call;

-- @finally one doctor has left
SELECT count(*) = 1 FROM doctors WHERE NOT on_call;
