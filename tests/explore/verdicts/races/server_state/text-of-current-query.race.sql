-- An audit trigger records the text that the session has sent, also when it is deferred.
-- @expect safe
-- @setup
CREATE TABLE t (id int PRIMARY KEY, n int);
INSERT INTO t VALUES (1, 0);
CREATE TABLE audit (query text DEFAULT current_query());
CREATE FUNCTION record_query() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO audit VALUES (DEFAULT), (current_query());
    RETURN NULL;
END $$;
CREATE TRIGGER immediate AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION record_query();
CREATE CONSTRAINT TRIGGER deferred AFTER UPDATE ON t INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION record_query();
-- @session update
UPDATE t SET n = 1 WHERE id = (SELECT id FROM t /* é */ FOR UPDATE);
-- @finally
SELECT count(*) = 4 FROM audit
WHERE rtrim(query, ';') = 'UPDATE t SET n = 1 WHERE id = (SELECT id FROM t /* é */ FOR UPDATE)';
