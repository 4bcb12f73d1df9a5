-- A coupon must not be redeemed more often than it allows. The logic is in one PL/pgSQL function.
--
-- One call is one transaction, but it is not one step. Other sessions run between the function's
-- statements, so both calls read one remaining use before either of them writes.

-- @expect unsafe

-- @setup
CREATE TABLE coupons (code text PRIMARY KEY, uses_left integer NOT NULL);
CREATE TABLE redemptions (code text NOT NULL REFERENCES coupons, customer_id integer NOT NULL);
INSERT INTO coupons VALUES ('WELCOME', 1);

CREATE FUNCTION redeem(p_code text, p_customer_id integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  remaining integer;
BEGIN
  SELECT uses_left INTO STRICT remaining FROM coupons WHERE code = p_code;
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
