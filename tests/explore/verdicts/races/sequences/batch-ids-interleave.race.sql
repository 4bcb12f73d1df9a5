-- @expect unsafe
-- @setup
CREATE TABLE e (id bigserial PRIMARY KEY, who int);
-- @session w copies=2
INSERT INTO e (who) VALUES (:copy), (:copy);
-- @finally
SELECT bool_and(d = 1) FROM (SELECT max(id) - min(id) d FROM e GROUP BY who) s;
