-- The index has another collation than its column, and makes no other column a key.
-- @expect fails
-- @setup
CREATE TABLE t (id int, name text); CREATE UNIQUE INDEX ON t (name COLLATE "C");
INSERT INTO t VALUES (1, 'a'), (2, 'b');
-- @session up
BEGIN; SELECT id FROM t ORDER BY id FOR UPDATE; DELETE FROM t; COMMIT;
-- @session down
BEGIN; SELECT id FROM t ORDER BY id DESC FOR UPDATE; DELETE FROM t; COMMIT;
