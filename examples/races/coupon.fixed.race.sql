-- A coupon must not be redeemed more often than it allows: lock its row inside the function.
--
-- The second call waits at its SELECT, and then reads the row as the first has left it. A lock in
-- the function protects every caller. Above READ COMMITTED the wait ends in 40001, so retry there.

-- @expect safe

-- @setup
CREATE TABLE coupons (code text PRIMARY KEY, uses_left integer NOT NULL);
CREATE TABLE redemptions (code text NOT NULL REFERENCES coupons, customer_id integer NOT NULL);
INSERT INTO coupons VALUES ('WELCOME', 1);

CREATE FUNCTION redeem(p_code text, p_customer_id integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  remaining integer;
BEGIN
  SELECT uses_left INTO STRICT remaining FROM coupons WHERE code = p_code FOR NO KEY UPDATE;
  IF remaining <= 0 THEN
    RETURN false;
  END IF;
  UPDATE coupons SET uses_left = remaining - 1 WHERE code = p_code;
  INSERT INTO redemptions VALUES (p_code, p_customer_id);
  RETURN true;
END $$;

-- @session customer copies=2
SELECT redeem('WELCOME', :copy);

-- @invariant the coupon is redeemed at most once
SELECT count(*) <= 1 FROM redemptions;

-- @finally one customer redeems it
SELECT count(*) = 1 FROM redemptions;
