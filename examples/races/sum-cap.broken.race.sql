-- A sum must stay within a cap: here, an order's refunds within what was paid.
--
-- Each session adds up the refunds, sees room, and inserts its own. Neither sees the other's row
-- until it is committed, and the two write different rows, so nothing makes one wait. This is
-- write skew. REPEATABLE READ does not prevent it.

-- @expect unsafe

-- @setup
CREATE TABLE orders (id integer PRIMARY KEY, paid integer NOT NULL);
CREATE TABLE refunds (order_id integer NOT NULL REFERENCES orders, amount integer NOT NULL);
CREATE INDEX ON refunds (order_id);
INSERT INTO orders VALUES (1, 100);

-- @session refund copies=2
BEGIN;
SELECT paid FROM orders WHERE id = 1 \gset
SELECT coalesce(sum(amount), 0) + 60 <= :paid AS fits FROM refunds WHERE order_id = 1 \gset
\if :fits
  INSERT INTO refunds VALUES (1, 60);
\endif
COMMIT;

-- @invariant refunds stay within the payment
SELECT coalesce(sum(amount), 0) <= 100 FROM refunds;

-- @finally one refund is made
SELECT count(*) = 1 FROM refunds;
