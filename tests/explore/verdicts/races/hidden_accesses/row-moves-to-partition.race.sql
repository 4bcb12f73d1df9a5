-- An UPDATE that moves a row fires the INSERT triggers of its new partition.
-- @expect unsafe
-- @setup
CREATE TABLE t (state int) PARTITION BY LIST (state);
CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
INSERT INTO t VALUES (1);
CREATE TABLE flags (); CREATE TABLE seen (n bigint);
CREATE FUNCTION count_flags() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO seen SELECT count(*) FROM flags; RETURN NULL; END $$;
CREATE TRIGGER count_flags AFTER INSERT ON t2 FOR EACH ROW EXECUTE FUNCTION count_flags();
-- @session move
UPDATE t SET state = 2;
-- @session flag
INSERT INTO flags DEFAULT VALUES;
-- @finally
SELECT n = 0 FROM seen;
