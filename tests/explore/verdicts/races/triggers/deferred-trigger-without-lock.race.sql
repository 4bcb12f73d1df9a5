-- @expect unsafe
-- @setup
CREATE TABLE credits (n int);
CREATE FUNCTION at_most_one() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF (SELECT count(*) FROM credits) > 1 THEN RAISE 'full'; END IF; RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER at_most_one AFTER INSERT ON credits
  DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_most_one();
-- @session grant copies=2 allow=P0001
INSERT INTO credits VALUES (1);
-- @invariant
SELECT count(*) <= 1 FROM credits;
