-- @expect unsafe
-- @setup
CREATE TABLE jobs (leased_until timestamptz); INSERT INTO jobs VALUES (NULL);
CREATE FUNCTION claim(lease interval) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE started timestamptz := now();
BEGIN
  UPDATE jobs SET leased_until = started + lease WHERE leased_until IS NULL OR leased_until < started;
  RETURN FOUND;
END $$;
-- @session worker copies=2
SELECT claim(interval '30 s') AS is_mine \gset
\if :is_mine
  SELECT writeskew.record_effect('run');
\endif
-- @invariant
SELECT count(*) <= 1 FROM writeskew.effects;
