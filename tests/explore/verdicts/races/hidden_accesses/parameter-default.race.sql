-- @expect unsafe
-- @setup
CREATE SEQUENCE tickets; CREATE TABLE a (n bigint); CREATE TABLE b (n bigint);
CREATE FUNCTION get_ticket(n bigint DEFAULT nextval('tickets')) RETURNS bigint LANGUAGE sql RETURN n;
-- @session first
INSERT INTO a VALUES (get_ticket());
-- @session second
INSERT INTO b VALUES (get_ticket());
-- @finally
SELECT n = 1 FROM a;
