-- An agent must create one ticket: after an unknown outcome, ask the provider before calling again.
--
-- Each attempt is counted and committed before its call, so a later run knows that an earlier one
-- may have called. It then searches for the reference that every call carries. The search must see
-- all that the provider has accepted, so first wait until no request can still be in flight. The
-- call holds a row lock, so give it a timeout.

-- @expect safe

-- @setup
CREATE TABLE tool_calls (
  key text PRIMARY KEY,
  is_done boolean NOT NULL DEFAULT false,
  attempts integer NOT NULL DEFAULT 1
);

-- @session run crashes=2
INSERT INTO tool_calls (key) VALUES ('ticket-42')
  ON CONFLICT (key) DO UPDATE SET attempts = tool_calls.attempts + 1;
BEGIN;
SELECT NOT is_done AS is_due, NOT is_done AND attempts > 1 AS is_unknown
  FROM tool_calls WHERE key = 'ticket-42' FOR UPDATE \gset
\if :is_unknown
  -- This stands for the provider's search by reference.
  SELECT count(*) = 0 AS is_due FROM writeskew.effects WHERE name = 'create ticket-42' \gset
\endif
\if :is_due
  SELECT writeskew.record_effect('create ticket-42');
\endif
UPDATE tool_calls SET is_done = true WHERE key = 'ticket-42';
COMMIT;

-- @invariant at most one ticket is created
SELECT count(*) <= 1 FROM writeskew.effects;

-- @finally the ticket is created
SELECT count(*) = 1 FROM writeskew.effects;
