-- An agent's tool call must happen once, although a timeout has started the run a second time.
--
-- Each run looks for a record of the call, makes the call, and then records it. The primary key
-- keeps the second record out, but by then the second email has gone. record_effect stands for
-- sending it: no rollback undoes an effect.

-- @expect unsafe

-- @setup
CREATE TABLE tool_calls (key text PRIMARY KEY, state text NOT NULL);

-- @session run copies=2
SELECT count(*) = 0 AS is_new FROM tool_calls WHERE key = 'welcome-42' \gset
\if :is_new
  SELECT writeskew.record_effect('welcome email');
  INSERT INTO tool_calls VALUES ('welcome-42', 'done') ON CONFLICT DO NOTHING;
\endif

-- @invariant the email is sent at most once
SELECT count(*) <= 1 FROM writeskew.effects;

-- @finally the email is sent
SELECT count(*) = 1 FROM writeskew.effects;
