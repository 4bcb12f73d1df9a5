-- @expect unsafe
-- @setup
CREATE TABLE done ();
CREATE FUNCTION charge() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF NOT EXISTS (TABLE done) THEN
    PERFORM writeskew.record_effect('charge'); INSERT INTO done DEFAULT VALUES;
  END IF;
END $$;
-- @session add crashes=1
SELECT charge();
-- @invariant
SELECT count(*) <= 1 FROM writeskew.effects;
