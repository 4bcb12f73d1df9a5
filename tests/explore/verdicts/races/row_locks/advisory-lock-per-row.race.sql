-- @expect fails
-- @setup
CREATE TABLE t (id int);
-- @session batch copies=2
BEGIN;
SELECT pg_advisory_xact_lock(k) FROM unnest(ARRAY[:copy, 3 - :copy]) k;
INSERT INTO t VALUES (:copy);
COMMIT;
