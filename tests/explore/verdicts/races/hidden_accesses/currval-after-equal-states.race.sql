-- After both calls of nextval, the tables and the sequence are equal in either order.
-- @expect unsafe
-- @setup
CREATE SEQUENCE tickets; CREATE TABLE log (ticket bigint); CREATE TABLE done ();
-- @session first
SELECT nextval('tickets');
INSERT INTO log SELECT currval('tickets') FROM done;
-- @session second
WITH drawn AS (SELECT nextval('tickets')) INSERT INTO done SELECT FROM drawn;
-- @finally
SELECT NOT EXISTS (SELECT FROM log WHERE ticket = 2);
