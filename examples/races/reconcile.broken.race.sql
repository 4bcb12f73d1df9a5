-- An agent must create one ticket, through a tool that takes no idempotency key.
--
-- The row lock keeps two live runs apart, and the row remembers a finished call. But a run can
-- crash after the call and before its commit. The next run takes that for a failure, and calls
-- again. To mark the call done first would lose the ticket, if the crash came before the call.

-- @expect unsafe

-- @setup
CREATE TABLE tool_calls (key text PRIMARY KEY, is_done boolean NOT NULL DEFAULT false);

-- @session run crashes=2
INSERT INTO tool_calls (key) VALUES ('ticket-42') ON CONFLICT (key) DO NOTHING;
BEGIN;
SELECT NOT is_done AS is_due FROM tool_calls WHERE key = 'ticket-42' FOR UPDATE \gset
\if :is_due
  SELECT writeskew.record_effect('create ticket-42');
  UPDATE tool_calls SET is_done = true WHERE key = 'ticket-42';
\endif
COMMIT;

-- @invariant at most one ticket is created
SELECT count(*) <= 1 FROM writeskew.effects;

-- @finally the ticket is created
SELECT count(*) = 1 FROM writeskew.effects;
