-- @expect inconclusive
-- @setup
CREATE TABLE u (id int PRIMARY KEY, partner int); INSERT INTO u VALUES (1,2),(2,1);
-- @session s copies=2
SET app.user_id = :copy;
SELECT a.id FROM u a JOIN u b ON b.id=a.partner WHERE a.id=current_setting('app.user_id')::int FOR UPDATE;
UPDATE u SET partner=partner WHERE id=:copy;
-- @finally
SELECT true;
