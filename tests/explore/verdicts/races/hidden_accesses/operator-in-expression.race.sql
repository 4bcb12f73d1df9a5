-- The IF reads a table, although it names neither a table nor a function.
-- @expect inconclusive
-- @setup
CREATE TABLE flags AS SELECT 0 AS n;
CREATE TABLE reports (n int);
CREATE FUNCTION is_flag(int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT n = $1 FROM flags';
CREATE OPERATOR ### (RIGHTARG = int, FUNCTION = is_flag);
CREATE FUNCTION report() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF ### 0 THEN IF ### 1 THEN INSERT INTO reports VALUES (1); END IF; END IF;
END $$;
-- @session report
SELECT report();
-- @session flag
UPDATE flags SET n = 1;
-- @finally
SELECT count(*) = 0 FROM reports;
