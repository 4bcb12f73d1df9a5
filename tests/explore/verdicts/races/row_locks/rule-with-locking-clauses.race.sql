-- The deadlock is between the actions of the rule, which cannot be preempted.
-- @expect inconclusive
-- @setup
CREATE TABLE accounts (id int PRIMARY KEY); INSERT INTO accounts VALUES (1), (2);
CREATE TABLE transfers (payer int, payee int);
CREATE RULE lock_both AS ON INSERT TO transfers DO INSTEAD (
  SELECT FROM accounts WHERE id = NEW.payer LIMIT 1 FOR UPDATE;
  SELECT FROM accounts WHERE id = NEW.payee LIMIT 1 FOR UPDATE);
-- @session transfer copies=2
INSERT INTO transfers VALUES (:copy, 3 - :copy);
