-- @expect safe
-- @setup
CREATE TABLE orders (id int PRIMARY KEY, total int);
CREATE TABLE lines (tx int, amount int);
CREATE FUNCTION check_balance() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF (SELECT sum(amount) FROM lines WHERE tx = NEW.tx) <> 0 THEN RAISE 'unbalanced'; END IF; RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER b AFTER INSERT ON lines INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION check_balance();
CREATE FUNCTION post() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO lines VALUES (NEW.id, NEW.total); INSERT INTO lines VALUES (NEW.id, -NEW.total); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER p AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION post();
-- @session w copies=2
INSERT INTO orders VALUES (:copy, 10);
-- @finally
SELECT true;
