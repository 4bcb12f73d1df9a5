-- A sum must stay within a cap: lock the parent row, and only then add up its children.
--
-- The sum must be a statement of its own, after the lock, and the level must be READ COMMITTED.
-- Otherwise it reads a snapshot from before the wait. Every writer of refunds must take the lock.
-- FOR NO KEY UPDATE is enough, and does not hold up other tables' foreign keys to the order.

-- @expect safe

-- @setup
CREATE TABLE orders (id integer PRIMARY KEY, paid integer NOT NULL);
CREATE TABLE refunds (order_id integer NOT NULL REFERENCES orders, amount integer NOT NULL);
CREATE INDEX ON refunds (order_id);
INSERT INTO orders VALUES (1, 100);

-- @session refund copies=2
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT paid FROM orders WHERE id = 1 FOR NO KEY UPDATE \gset
SELECT coalesce(sum(amount), 0) + 60 <= :paid AS fits FROM refunds WHERE order_id = 1 \gset
\if :fits
  INSERT INTO refunds VALUES (1, 60);
\endif
COMMIT;

-- @invariant refunds stay within the payment
SELECT coalesce(sum(amount), 0) <= 100 FROM refunds;

-- @finally one refund is made
SELECT count(*) = 1 FROM refunds;
