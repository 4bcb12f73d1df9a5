-- @expect unsafe
-- @setup
CREATE TABLE flags (); CREATE TABLE t (n int);
CREATE FUNCTION has_flag() RETURNS bool LANGUAGE sql STABLE AS 'SELECT EXISTS (TABLE flags)';
CREATE FUNCTION skip_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER skip BEFORE INSERT ON t FOR EACH ROW WHEN (has_flag()) EXECUTE FUNCTION skip_row();
-- @session write
INSERT INTO t VALUES (1);
-- @session flag
INSERT INTO flags DEFAULT VALUES;
-- @finally
SELECT count(*) = 1 FROM t;
