-- Two checkouts list the same items in opposite orders, and then take them.
-- @expect unsafe
-- @setup
CREATE TABLE stock (id int PRIMARY KEY, n int NOT NULL);
INSERT INTO stock SELECT g, 1 FROM generate_series(1, 3) g;
-- @session ann
BEGIN;
SELECT id FROM stock WHERE n > 0 ORDER BY id;
SELECT :ROW_COUNT = 3 AS ok \gset
\if :ok
  UPDATE stock SET n = n - 1;
\endif
COMMIT;
-- @session bob
BEGIN;
SELECT id FROM stock WHERE n > 0 ORDER BY id DESC;
SELECT :ROW_COUNT = 3 AS ok \gset
\if :ok
  UPDATE stock SET n = n - 1;
\endif
COMMIT;
-- @invariant
SELECT min(n) >= 0 FROM stock;
