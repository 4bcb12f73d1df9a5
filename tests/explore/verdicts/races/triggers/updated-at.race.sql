-- @expect safe
-- @setup
CREATE TABLE t (id int PRIMARY KEY, n int, updated_at timestamptz); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0);
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.updated_at := now(); RETURN NEW; END $$;
CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch();
-- @session add copies=3
BEGIN; UPDATE t SET n = n + 1 WHERE id = :copy; UPDATE t SET n = n + 1 WHERE id = :copy; COMMIT;
-- @finally
SELECT sum(n) = 6 FROM t;
