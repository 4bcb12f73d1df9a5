-- A statement gets its time on arrival, and may then see a row that has a later time.
-- @expect unsafe
-- @setup
CREATE TABLE events (at timestamptz);
CREATE TABLE reports (future_count int);
-- @session write
INSERT INTO events VALUES (clock_timestamp());
-- @session report
BEGIN;
SELECT count(*) AS future_count FROM events WHERE at > statement_timestamp() \gset
INSERT INTO reports VALUES (:future_count);
COMMIT;
-- @finally
SELECT future_count = 0 FROM reports;
