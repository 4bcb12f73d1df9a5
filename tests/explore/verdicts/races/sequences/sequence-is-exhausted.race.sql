-- @expect unsafe
-- @setup
CREATE TABLE seats (id int GENERATED ALWAYS AS IDENTITY (START 2 MAXVALUE 2), owner int);
-- @session register copies=2 allow=2200H
INSERT INTO seats (owner) VALUES (:copy);
-- @finally
SELECT count(*) = 1 FROM seats WHERE owner = 1;
