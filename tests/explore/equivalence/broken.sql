-- Race files without a rule that must be unsafe. Each begins with a line "-- ## name table", where
-- the table is the one whose rows differ.

-- ## lost_update accounts
-- @setup
CREATE TABLE accounts AS SELECT 1 AS id, 100 AS balance;
-- @session deposit copies=2
SELECT balance FROM accounts \gset
UPDATE accounts SET balance = :balance + 1;

-- ## lost_update_beside_generated_values accounts
-- @setup
CREATE TABLE accounts (id serial, balance int, etag uuid, updated_at timestamptz DEFAULT now());
INSERT INTO accounts (balance) VALUES (0);
-- @session deposit copies=2
SELECT balance FROM accounts \gset
UPDATE accounts SET balance = :balance + 1, etag = gen_random_uuid(), updated_at = now();

-- ## lost_update_where_serial_orders_differ prices
-- @setup
CREATE TABLE prices AS SELECT 10 AS amount;
-- @session add
SELECT amount FROM prices \gset
UPDATE prices SET amount = :amount + 1;
-- @session double
UPDATE prices SET amount = amount * 2;

-- ## lost_update_inside_json stats
-- @setup
CREATE TABLE stats AS SELECT '{"count": 0}'::jsonb AS document;
-- @session count copies=2
SELECT document ->> 'count' AS count FROM stats \gset
UPDATE stats SET document = jsonb_build_object('count', :count + 1, 'at', now(), 'by', gen_random_uuid());

-- ## lost_update_inside_text stats
-- @setup
CREATE TABLE stats AS SELECT '0 visits' AS summary;
-- @session count copies=2
SELECT split_part(summary, ' ', 1) AS count FROM stats \gset
UPDATE stats SET summary = format('%s visits at %s by %s', :count + 1, now(), md5(gen_random_uuid()::text));

-- ## lost_update_in_a_column_that_also_has_tokens settings
-- @setup
CREATE TABLE settings (key text, value text);
INSERT INTO settings VALUES ('count', '0');
-- @session count copies=2
INSERT INTO settings VALUES ('token', gen_random_uuid()), ('time', now());
SELECT value FROM settings WHERE key = 'count' \gset
UPDATE settings SET value = :value + 1 WHERE key = 'count';

-- ## lost_member_with_a_generated_name carts
-- @setup
CREATE TABLE carts AS SELECT '{}'::jsonb AS items;
-- @session add copies=2
SELECT items FROM carts \gset
UPDATE carts SET items = :'items'::jsonb || jsonb_build_object(gen_random_uuid(), now());

-- ## lost_token_in_an_array users
-- @setup
CREATE TABLE users AS SELECT '{}'::uuid[] AS tokens;
-- @session log_in copies=2
SELECT tokens FROM users \gset
UPDATE users SET tokens = :'tokens'::uuid[] || gen_random_uuid();

-- ## lost_extension_of_an_expiry plans
-- @setup
CREATE TABLE plans AS SELECT now() - interval '1 day' AS expires_at;
-- @session renew copies=2 max_stall=0
SELECT greatest(expires_at, now()) AS start FROM plans \gset
UPDATE plans SET expires_at = :'start'::timestamptz + interval '30 days';

-- ## stale_timestamp_written_back users
-- @setup
CREATE TABLE users AS SELECT 'old' AS name, now() AS seen_at;
-- @session visit
UPDATE users SET seen_at = now();
-- @session rename
SELECT seen_at FROM users \gset
UPDATE users SET name = 'new', seen_at = :'seen_at';

-- ## duplicate_row users
-- @setup
CREATE TABLE users (id serial, token uuid DEFAULT gen_random_uuid(), created_at timestamptz DEFAULT now());
-- @session sign_up copies=2
INSERT INTO users SELECT WHERE NOT EXISTS (SELECT FROM users);

-- ## oversell orders
-- @setup
CREATE TABLE stock AS SELECT 1 AS quantity, now() AS updated_at;
CREATE TABLE orders (id serial, created_at timestamptz DEFAULT now());
-- @session buy copies=2
BEGIN;
SELECT quantity, quantity > 0 AS is_available FROM stock \gset
\if :is_available
UPDATE stock SET quantity = :quantity - 1, updated_at = now();
INSERT INTO orders DEFAULT VALUES;
\endif
COMMIT;

-- ## duplicate_number invoices
-- @setup
CREATE TABLE invoices (id serial, number int, created_at timestamptz DEFAULT now());
-- @session invoice copies=2
INSERT INTO invoices (number) SELECT coalesce(max(number), 0) + 1 FROM invoices;

-- ## duplicate_number_from_the_highest_key invoices
-- @setup
CREATE TABLE invoices (id serial, number text);
INSERT INTO invoices (number) VALUES ('INV-1');
-- @session invoice copies=2
INSERT INTO invoices (number) SELECT 'INV-' || max(id) + 1 FROM invoices;

-- ## foreign_key_to_the_wrong_row items
-- @setup
CREATE TABLE orders (id serial PRIMARY KEY, customer int);
CREATE TABLE items (order_id int REFERENCES orders, customer int);
-- @session order copies=2
INSERT INTO orders (customer) VALUES (:copy);
INSERT INTO items SELECT max(id), :copy FROM orders;

-- ## forked_chain_of_uuids blocks
-- @setup
CREATE TABLE blocks (id uuid DEFAULT gen_random_uuid(), previous uuid);
INSERT INTO blocks DEFAULT VALUES;
-- @session append copies=2
INSERT INTO blocks (previous) SELECT id FROM blocks b WHERE NOT EXISTS (SELECT FROM blocks WHERE previous = b.id);

-- ## write_skew doctors
-- @setup
CREATE TABLE doctors AS SELECT id, NULL::timestamptz AS left_at FROM generate_series(1, 2) id;
-- @session leave copies=2
UPDATE doctors SET left_at = now() WHERE id = :copy AND (SELECT count(*) FROM doctors WHERE left_at IS NULL) > 1;

-- ## repeated_effect writeskew.effects
-- @setup
CREATE TABLE invoices AS SELECT NULL::timestamptz AS sent_at;
-- @session send copies=2
SELECT writeskew.record_effect('email', gen_random_uuid()::text) FROM invoices WHERE sent_at IS NULL;
UPDATE invoices SET sent_at = now() WHERE sent_at IS NULL;

-- ## effect_of_a_session_that_gives_up writeskew.effects
-- @setup
CREATE TABLE payments (key text UNIQUE);
-- @session pay copies=2 allow=23505
SELECT writeskew.record_effect('charge') WHERE NOT EXISTS (SELECT FROM payments);
INSERT INTO payments VALUES ('k');

-- ## deposit_repeated_after_a_crash accounts
-- @setup
CREATE TABLE accounts AS SELECT 100 AS balance;
-- @session deposit crashes=1
UPDATE accounts SET balance = balance + 1;

-- ## effect_repeated_after_a_lease_expires writeskew.effects
-- @setup
CREATE TABLE jobs AS SELECT false AS is_done, now() - interval '1 day' AS leased_until;
-- @session work copies=2
WITH claimed AS (
    UPDATE jobs SET leased_until = now() + interval '30 s' WHERE NOT is_done AND leased_until < now() RETURNING 1
) SELECT count(*) > 0 AS is_claimed FROM claimed \gset
\if :is_claimed
SELECT writeskew.record_effect('email');
UPDATE jobs SET is_done = true;
\endif

-- ## lost_update_in_a_copied_database accounts
-- @setup
CREATE TABLE accounts AS SELECT 100 AS balance;
-- @session deposit
SELECT balance FROM accounts \gset
TRUNCATE accounts;
INSERT INTO accounts VALUES (:balance + 1);
-- @session add
UPDATE accounts SET balance = balance + 10;
