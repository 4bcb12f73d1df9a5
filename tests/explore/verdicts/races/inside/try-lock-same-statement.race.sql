-- The check and pg_try_advisory_xact_lock share one statement, and so one snapshot.
-- @expect unsafe
-- @setup
CREATE TABLE payouts (day date NOT NULL);
INSERT INTO payouts SELECT date '2026-12-31' - g FROM generate_series(1, 9) g;
-- @session cron copies=2
INSERT INTO payouts SELECT '2027-01-07'
  WHERE NOT EXISTS (SELECT FROM payouts WHERE day = '2027-01-07') AND pg_try_advisory_xact_lock(42);
-- @invariant one payout a day
SELECT count(*) <= 1 FROM payouts WHERE day = '2027-01-07';
