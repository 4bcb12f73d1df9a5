-- The stall would move current_date, and not the date that age() reads.
-- @expect inconclusive
-- @setup
CREATE TABLE loans AS SELECT current_date AS taken_on, 0 AS fee;
-- @session charge max_stall=3d
UPDATE loans SET fee = 1 WHERE taken_on = current_date;
UPDATE loans SET fee = fee + 1 WHERE fee = 1 AND age(taken_on) > interval '1 day';
-- @finally
SELECT fee < 2 FROM loans;
