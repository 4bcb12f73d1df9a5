-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE FUNCTION add_partition(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  EXECUTE format('CREATE TABLE %I PARTITION OF t DEFAULT', name); END $$;
-- @session creator
SELECT add_partition('rest');
INSERT INTO t VALUES (1), (2) ON CONFLICT DO NOTHING;
-- @session other allow=23514
INSERT INTO t VALUES (2), (1) ON CONFLICT DO NOTHING;
