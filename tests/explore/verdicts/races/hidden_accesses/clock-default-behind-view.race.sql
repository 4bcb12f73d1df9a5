-- @expect unsafe
-- @setup
CREATE TABLE log (id serial, at timestamptz DEFAULT now(), note text);
CREATE VIEW notes AS SELECT note FROM log;
-- @session first
BEGIN; INSERT INTO notes VALUES ('first'); COMMIT;
-- @session second
BEGIN; INSERT INTO notes VALUES ('second'); COMMIT;
-- @finally
SELECT a.at < b.at FROM log a, log b WHERE a.note = 'first' AND b.note = 'second';
