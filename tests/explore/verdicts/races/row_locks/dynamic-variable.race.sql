-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE log ();
INSERT INTO t VALUES (1), (2);
CREATE FUNCTION clear(direction text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE command text;
BEGIN
  command := format('WITH l AS (SELECT id FROM t ORDER BY id %s FOR UPDATE) SELECT count(*) FROM l', direction);
  EXECUTE command;
  INSERT INTO log DEFAULT VALUES;
END $$;
-- @session up
SELECT clear('ASC');
-- @session down
SELECT clear('DESC');
