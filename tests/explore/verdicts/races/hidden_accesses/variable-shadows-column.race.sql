-- @expect unsafe
-- @setup
CREATE TABLE t (id int); CREATE TABLE seen (n bigint);
CREATE FUNCTION count_rows(id int) RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN RETURN (SELECT count(*) FROM t WHERE id = 1); END $$;
-- @session read
INSERT INTO seen VALUES (count_rows(1));
-- @session write
INSERT INTO t VALUES (2);
-- @finally
SELECT n = 0 FROM seen;
