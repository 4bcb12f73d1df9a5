-- An agent's tool call must happen once: claim its key and commit, and only then make the call.
--
-- Only one insert of the key can succeed. The key must name the request, and be the same in every
-- run. A run that dies after its claim leaves the state 'started', and nobody knows whether the
-- email went. The example reconcile shows what to do then.

-- @expect safe

-- @setup
CREATE TABLE tool_calls (key text PRIMARY KEY, state text NOT NULL);

-- @session run copies=2
WITH claim AS (
  INSERT INTO tool_calls VALUES ('welcome-42', 'started') ON CONFLICT DO NOTHING RETURNING key
)
SELECT count(*) = 1 AS is_mine FROM claim \gset
\if :is_mine
  SELECT writeskew.record_effect('welcome email');
  UPDATE tool_calls SET state = 'done' WHERE key = 'welcome-42';
\endif

-- @invariant the email is sent at most once
SELECT count(*) <= 1 FROM writeskew.effects;

-- @finally the email is sent
SELECT count(*) = 1 FROM writeskew.effects;
