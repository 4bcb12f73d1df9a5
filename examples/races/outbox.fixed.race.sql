-- Each order must be published: commit its event to an outbox table, and let a relay publish that.
--
-- The order and its event commit together. The relay deletes an event only after publishing it, so
-- a crash can repeat an event but never lose one. The event's id is therefore its idempotency key,
-- by which the broker or the consumer must drop a repeat. A real relay polls, and this is one poll.

-- @expect safe

-- @setup
CREATE TABLE orders (id integer PRIMARY KEY);
CREATE TABLE outbox (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  order_id integer NOT NULL REFERENCES orders
);

-- @session checkout crashes=1
WITH placed AS (INSERT INTO orders VALUES (1) ON CONFLICT (id) DO NOTHING RETURNING id)
INSERT INTO outbox (order_id) SELECT id FROM placed;

-- @session relay crashes=1
BEGIN;
SELECT (SELECT id FROM outbox ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) AS event \gset
-- A NULL leaves the variable unset.
\if :{?event}
  SELECT writeskew.record_effect('order placed', :'event');
  DELETE FROM outbox WHERE id = :event;
\endif
COMMIT;

-- @invariant an event is published at most once, and only for a committed order
SELECT count(*) <= (SELECT count(*) FROM orders) FROM writeskew.effects;

-- @finally the order's event is published, or awaits the next poll
SELECT EXISTS (SELECT FROM writeskew.effects) OR EXISTS (SELECT FROM outbox);
