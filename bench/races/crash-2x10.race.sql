-- Two workers handle the same payment in ten statements, and either may lose its connection once.
-- @setup
CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE settings (name text PRIMARY KEY, value int NOT NULL);
CREATE TABLE invoices (id int PRIMARY KEY, customer_id int REFERENCES customers, amount int NOT NULL, paid bool NOT NULL);
CREATE TABLE payments (invoice_id int REFERENCES invoices, amount int NOT NULL);
CREATE TABLE audit_log (invoice_id int NOT NULL, action text NOT NULL);
INSERT INTO customers VALUES (1, 'Ada');
INSERT INTO settings VALUES ('fee', 2), ('tax', 5);
INSERT INTO invoices VALUES (1, 1, 100, false);

-- @session worker copies=2 crashes=1
BEGIN;
SELECT name FROM customers WHERE id = 1;
SELECT value AS fee FROM settings WHERE name = 'fee' \gset
SELECT value AS tax FROM settings WHERE name = 'tax' \gset
SELECT amount, NOT paid AS is_due FROM invoices WHERE id = 1 FOR UPDATE \gset
\if :is_due
  SELECT writeskew.record_effect('charge', 'invoice-1');
  INSERT INTO payments VALUES (1, :amount + :fee + :tax);
  INSERT INTO audit_log VALUES (1, 'paid');
  UPDATE invoices SET paid = true WHERE id = 1;
\endif
COMMIT;

-- @finally the card is charged once, and one payment is recorded
SELECT (SELECT count(*) FROM writeskew.effects) = 1 AND (SELECT count(*) FROM payments) = 1;

-- @expect safe
