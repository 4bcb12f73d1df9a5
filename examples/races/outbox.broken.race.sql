-- Each order that is committed must be published to a message broker.
--
-- The service commits, and then publishes. If it crashes between the two, the retry finds the order
-- and publishes nothing. To publish first is no better: the order may then roll back. Two writes to
-- two systems are never atomic.

-- @expect unsafe

-- @setup
CREATE TABLE orders (id integer PRIMARY KEY);

-- @session checkout crashes=1
INSERT INTO orders VALUES (1) ON CONFLICT (id) DO NOTHING;
SELECT :ROW_COUNT = 1 AS is_new \gset
\if :is_new
  SELECT writeskew.record_effect('order placed');
\endif

-- @invariant an event is published at most once, and only for a committed order
SELECT count(*) <= (SELECT count(*) FROM orders) FROM writeskew.effects;

-- @finally the order's event is published
SELECT count(*) = 1 FROM writeskew.effects;
