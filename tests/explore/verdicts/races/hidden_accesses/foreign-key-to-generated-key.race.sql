-- The parent with the key 1 may be the one that is rolled back.
-- @expect fails
-- @setup
CREATE TABLE parents (id serial PRIMARY KEY); CREATE TABLE children (parent int REFERENCES parents);
-- @session keep
INSERT INTO parents DEFAULT VALUES;
INSERT INTO children VALUES (1);
-- @session abandon
BEGIN; INSERT INTO parents DEFAULT VALUES; ROLLBACK;
-- @invariant
SELECT true;
