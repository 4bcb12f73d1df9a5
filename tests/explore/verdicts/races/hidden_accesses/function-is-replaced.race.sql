-- @expect unsafe
-- @setup
CREATE TABLE a (fee int); CREATE TABLE b (fee int);
CREATE TABLE orders (); CREATE TABLE seen (orders bigint);
CREATE FUNCTION fee() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
-- @session deploy
BEGIN;
CREATE OR REPLACE FUNCTION fee() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 2; END';
INSERT INTO seen SELECT count(*) FROM orders;
COMMIT;
-- @session pay
INSERT INTO orders DEFAULT VALUES;
BEGIN; INSERT INTO a VALUES (fee()); INSERT INTO b VALUES (fee()); COMMIT;
-- @finally
SELECT a.fee = b.fee OR orders = 1 FROM a, b, seen;
