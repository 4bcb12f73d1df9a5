-- @expect inconclusive
-- @setup
CREATE TABLE vouchers AS SELECT generate_series(1, 20000) AS id; CREATE TABLE given (voucher int);
-- @session customer copies=2
INSERT INTO given SELECT id FROM vouchers ORDER BY gen_random_uuid() LIMIT 1;
-- @finally
SELECT count(*) = 2 FROM given;
