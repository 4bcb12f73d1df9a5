-- @expect fails
-- @setup
CREATE TABLE u (id int PRIMARY KEY, e text UNIQUE);
-- @session s copies=2
PREPARE p(int,text) AS INSERT INTO u VALUES ($1, $2) ON CONFLICT (id) DO NOTHING;
EXECUTE p(1,'x');
