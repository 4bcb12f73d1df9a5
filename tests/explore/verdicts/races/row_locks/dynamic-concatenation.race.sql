-- @expect fails
-- @setup
CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE log ();
INSERT INTO t VALUES (1), (2);
CREATE FUNCTION clear(direction text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  EXECUTE 'SELECT id FROM t ORDER BY id ' || direction || ' FOR UPDATE';
  INSERT INTO log DEFAULT VALUES;
END $$;
-- @session up
SELECT clear('ASC');
-- @session down
SELECT clear('DESC');
