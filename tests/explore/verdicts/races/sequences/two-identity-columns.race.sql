-- Two inserts can draw the values in opposite orders, and no pause fits between them.
-- @expect inconclusive
-- @setup
CREATE TABLE invoices (id int GENERATED ALWAYS AS IDENTITY, n int GENERATED ALWAYS AS IDENTITY);
-- @session create copies=2
INSERT INTO invoices DEFAULT VALUES;
-- @finally
SELECT bool_and(id = n) FROM invoices;
