-- @expect unsafe
-- @setup
CREATE TABLE invoices (id int GENERATED ALWAYS AS IDENTITY, number serial);
-- @session create copies=2
INSERT INTO invoices DEFAULT VALUES;
-- @finally
SELECT bool_and(id = number) FROM invoices;
