-- Race files without a rule that must be safe. Each begins with a line "-- ## name".

-- ## serial_keys_and_foreign_keys
-- @setup
CREATE TABLE orders (id serial PRIMARY KEY, customer int);
CREATE TABLE items (id serial PRIMARY KEY, order_id int REFERENCES orders, sku int);
-- @session order copies=2
INSERT INTO orders (customer) VALUES (:copy) RETURNING id \gset
INSERT INTO items (order_id, sku) VALUES (:id, :copy), (:id, 9);

-- ## identity_with_gaps
-- @setup
CREATE TABLE tags (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE);
-- @session tag copies=2
SELECT NOT EXISTS (SELECT FROM tags WHERE name = 'shared') AS is_new \gset
\if :is_new
INSERT INTO tags (name) VALUES ('shared') ON CONFLICT DO NOTHING;
\endif
INSERT INTO tags (name) VALUES ('own' || :copy);

-- ## descending_sequence_with_cache
-- @setup
CREATE SEQUENCE numbers INCREMENT -5 CACHE 3;
CREATE TABLE tickets (id int DEFAULT nextval('numbers'), owner int, part int);
-- @session buy copies=2
INSERT INTO tickets (owner, part) VALUES (:copy, 1);
INSERT INTO tickets (owner, part) VALUES (:copy, 2);

-- ## uuid_keys_and_foreign_keys
-- @setup
CREATE TABLE posts (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), author int);
CREATE TABLE comments (id uuid DEFAULT gen_random_uuid(), post_id uuid REFERENCES posts, body int);
-- @session post copies=2
INSERT INTO posts (author) VALUES (:copy) RETURNING id \gset
INSERT INTO comments (post_id, body) VALUES (:'id', :copy);

-- ## foreign_key_to_old_and_new_rows
-- @setup
CREATE TABLE nodes (id serial PRIMARY KEY, parent int REFERENCES nodes, owner int);
INSERT INTO nodes (owner) VALUES (0);
-- @session grow copies=2
INSERT INTO nodes (parent, owner) VALUES (1, :copy) RETURNING id \gset
INSERT INTO nodes (parent, owner) VALUES (:id, :copy);

-- ## undeclared_foreign_key
-- @setup
CREATE TABLE orders (id serial, customer int, part int);
CREATE TABLE shipments (order_id int, customer int);
-- @session order copies=2
INSERT INTO orders (customer, part) VALUES (:copy, 1);
INSERT INTO orders (customer, part) VALUES (:copy, 2) RETURNING id \gset
INSERT INTO shipments VALUES (:id, :copy);

-- ## updated_at_trigger
-- @setup
CREATE TABLE accounts (id int PRIMARY KEY, balance int, updated_at timestamptz DEFAULT now());
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN NEW.updated_at = now(); RETURN NEW; END $$;
CREATE TRIGGER touch BEFORE UPDATE ON accounts FOR EACH ROW EXECUTE FUNCTION touch();
INSERT INTO accounts VALUES (1, 100);
-- @session deposit copies=2
UPDATE accounts SET balance = balance + :copy WHERE id = 1;

-- ## last_writer_wins_timestamps
-- @setup
CREATE TABLE users (id int PRIMARY KEY, seen_at timestamptz, seen_second timestamp(0), epoch bigint);
INSERT INTO users VALUES (1, '2020-01-01', '2020-01-01', 0);
-- @session visit copies=2
UPDATE users SET seen_at = clock_timestamp(), seen_second = now(), epoch = extract(epoch FROM now());

-- ## expiry_times
-- @setup
CREATE TABLE logins (user_id int, created_at timestamptz, expires_at timestamptz);
-- @session login copies=2 max_stall=0
INSERT INTO logins VALUES (:copy, now(), now() + interval '14 days');

-- ## times_with_jitter
-- @setup
CREATE TABLE retries (job int, run_at timestamptz);
-- @session schedule copies=2 max_stall=0
INSERT INTO retries VALUES (:copy, now() + ascii(gen_random_uuid()::text) * interval '1 hour'
    + extract(microseconds FROM now()) * interval '1 second');

-- ## durations
-- @setup
CREATE TABLE runs (job int, took interval, microseconds int);
-- @session run copies=2
INSERT INTO runs VALUES (:copy, clock_timestamp() - now(), extract(microseconds FROM clock_timestamp() - now()));

-- ## tokens
-- @setup
CREATE TABLE tokens (user_id int, hex text, encoded text, raw bytea, short text);
-- @session issue copies=2
INSERT INTO tokens SELECT :copy, md5(u::text), encode(uuid_send(u), 'base64'), uuid_send(u), left(u::text, 4)
FROM gen_random_uuid() u;

-- ## rotated_token
-- @setup
CREATE TABLE users (id int PRIMARY KEY, token text, rotations int);
INSERT INTO users VALUES (1, md5('initial'), 0);
-- @session rotate copies=2
UPDATE users SET token = md5(gen_random_uuid()::text), rotations = rotations + 1;

-- ## values_derived_from_keys
-- @setup
CREATE TABLE orders (id serial, customer int, part int, number int, code text, digest text);
-- @session order copies=2
INSERT INTO orders (customer, part) VALUES (:copy, 1);
INSERT INTO orders SELECT id, :copy, 2, 100000 + id, 'ORD-' || lpad(id::text, 6, '0'), md5(id::text)
FROM nextval('orders_id_seq') id;

-- ## audit_log_of_several_tables
-- @setup
CREATE TABLE users (id serial, name text);
CREATE TABLE orders (id serial, customer int, part int);
CREATE TABLE audit (id serial, kind text, object_id int, at timestamptz DEFAULT now());
INSERT INTO users (name) VALUES ('a'), ('b');
-- @session order copies=2
INSERT INTO orders (customer, part) VALUES (:copy, 1);
INSERT INTO orders (customer, part) VALUES (:copy, 2) RETURNING id \gset
INSERT INTO audit (kind, object_id) VALUES ('user', :copy), ('order', :id);

-- ## audit_trigger_with_whole_rows
-- @setup
CREATE TABLE notes (id serial, author int, part int, created_at timestamptz DEFAULT now());
CREATE TABLE audit (id bigserial, content jsonb);
CREATE FUNCTION log_row() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO audit (content) VALUES (to_jsonb(NEW)); RETURN NULL; END $$;
CREATE TRIGGER log_row AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION log_row();
-- @session write copies=2
INSERT INTO notes (author, part) VALUES (:copy, 1);

-- ## outbox_with_json_payloads
-- @setup
CREATE TABLE orders (id serial, customer int, part int);
CREATE TABLE outbox (payload jsonb, message text);
-- @session order copies=2
INSERT INTO orders (customer, part) VALUES (:copy, 1);
INSERT INTO orders (customer, part) VALUES (:copy, 2) RETURNING id \gset
INSERT INTO outbox VALUES (
    jsonb_build_object('order', jsonb_build_object('id', :id, 'url', '/orders/' || :id),
                       'at', now(), 'ids', ARRAY[:id], gen_random_uuid()::text, :copy),
    format('Order %s, of "%s", was placed at %s.', :id, :copy, now()));

-- ## array_of_keys
-- @setup
CREATE TABLE tasks (id serial, owner int, part int);
CREATE TABLE boards (task_ids int[]);
INSERT INTO boards VALUES ('{}');
-- @session add copies=2
INSERT INTO tasks (owner, part) VALUES (:copy, 1) RETURNING id \gset
UPDATE boards SET task_ids = task_ids || :id;

-- ## upsert
-- @setup
CREATE TABLE hits (id serial, page text UNIQUE, count int, at timestamptz DEFAULT now());
-- @session hit copies=2
INSERT INTO hits (page, count) VALUES ('/', 1)
ON CONFLICT (page) DO UPDATE SET count = hits.count + 1, at = now();

-- ## serializable_with_retries
-- @setup
CREATE TABLE invoices (id serial, number int, created_at timestamptz DEFAULT now());
-- @session invoice copies=2 retry=40001
BEGIN ISOLATION LEVEL SERIALIZABLE;
INSERT INTO invoices (number) SELECT coalesce(max(number), 0) + 1 FROM invoices;
COMMIT;

-- ## allowed_serialization_failure
-- @setup
CREATE TABLE accounts AS SELECT 100 AS balance;
-- @session deposit copies=2 allow=40001
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT balance FROM accounts \gset
UPDATE accounts SET balance = :balance + :copy;
COMMIT;

-- ## allowed_unique_violation
-- @setup
CREATE TABLE users (id serial, email text UNIQUE, created_at timestamptz DEFAULT now());
-- @session sign_up copies=2 allow=23505
SELECT NOT EXISTS (SELECT FROM users) AS is_new \gset
\if :is_new
INSERT INTO users (email) VALUES ('a@example.com');
\endif

-- ## skip_locked_queue
-- @setup
CREATE TABLE jobs (id serial PRIMARY KEY, worker int, done_at timestamptz);
INSERT INTO jobs (worker) VALUES (NULL), (NULL);
-- @session work copies=2
BEGIN;
SELECT id FROM jobs WHERE worker IS NULL ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED \gset
UPDATE jobs SET worker = :copy, done_at = now() WHERE id = :id;
COMMIT;

-- ## empty_skip_locked_poll
-- @setup
CREATE TABLE counters AS SELECT 0 AS runs;
-- @session work copies=2
UPDATE counters SET runs = runs + 1 WHERE EXISTS (SELECT FROM counters FOR UPDATE SKIP LOCKED);

-- ## failed_try_lock
-- @setup
CREATE TABLE reports (id serial, created_at timestamptz DEFAULT now());
-- @session report copies=2
BEGIN;
SELECT pg_try_advisory_xact_lock(1) AS is_locked \gset
\if :is_locked
INSERT INTO reports DEFAULT VALUES;
\endif
COMMIT;

-- ## nowait
-- @setup
CREATE TABLE accounts AS SELECT 100 AS balance;
-- @session deposit copies=2 allow=55P03
BEGIN;
SELECT balance FROM accounts FOR UPDATE NOWAIT \gset
UPDATE accounts SET balance = :balance + 1;
COMMIT;

-- ## optimistic_lock
-- @setup
CREATE TABLE documents AS SELECT 1 AS version, '' AS body, now() AS updated_at;
-- @session edit copies=2
SELECT version, body FROM documents \gset
UPDATE documents SET version = :version + 1, body = :'body' || :copy, updated_at = now()
WHERE version = :version;

-- ## lock_row_that_is_released
-- @setup
CREATE TABLE locks (name text PRIMARY KEY, at timestamptz DEFAULT now());
CREATE TABLE accounts AS SELECT 100 AS balance;
-- @session deposit copies=2 allow=23505
INSERT INTO locks VALUES ('account');
SELECT balance FROM accounts \gset
UPDATE accounts SET balance = :balance + 1;
DELETE FROM locks;

-- ## compensation
-- @setup
CREATE TABLE stock AS SELECT 1.0 AS quantity, now() AS updated_at;
CREATE TABLE sales (id serial);
-- @session buy copies=2
UPDATE stock SET quantity = quantity - 1, updated_at = now();
SELECT quantity < 0 AS is_short FROM stock \gset
\if :is_short
UPDATE stock SET quantity = quantity + 1, updated_at = now();
\else
INSERT INTO sales DEFAULT VALUES;
\endif

-- ## soft_delete
-- @setup
CREATE TABLE files (id int PRIMARY KEY, name text, deleted_at timestamptz);
INSERT INTO files VALUES (1, 'old');
-- @session delete copies=2
UPDATE files SET deleted_at = now() WHERE id = 1 AND deleted_at IS NULL;
-- @session rename
UPDATE files SET name = 'new' WHERE id = 1 AND deleted_at IS NULL;

-- ## operations_that_do_not_commute
-- @setup
CREATE TABLE prices AS SELECT 10 AS amount;
-- @session add
UPDATE prices SET amount = amount + 1;
-- @session double
UPDATE prices SET amount = amount * 2;

-- ## composite_keys
-- @setup
CREATE TABLE teams (tenant int, id serial, owner int, PRIMARY KEY (tenant, id));
CREATE TABLE members (tenant int, team_id int, owner int, FOREIGN KEY (tenant, team_id) REFERENCES teams);
-- @session create copies=2
INSERT INTO teams (tenant, owner) VALUES (1, :copy);
INSERT INTO teams (tenant, owner) VALUES (2, :copy) RETURNING id \gset
INSERT INTO members VALUES (2, :id, :copy);

-- ## identical_rows_without_a_key
-- @setup
CREATE TABLE events (kind text, note text);
INSERT INTO events VALUES ('old', NULL), ('old', NULL);
-- @session log copies=2
INSERT INTO events VALUES ('new', E'a "quoted", (odd)\\ text'), ('new', '');
DELETE FROM events WHERE kind = 'old';

-- ## partitions_in_another_schema
-- @setup
CREATE SCHEMA "Log";
CREATE TABLE "Log".events (id serial, tenant int, part int) PARTITION BY LIST (tenant);
CREATE TABLE "Log".first PARTITION OF "Log".events FOR VALUES IN (1);
CREATE TABLE "Log".second PARTITION OF "Log".events FOR VALUES IN (2);
-- @session log copies=2
INSERT INTO "Log".events (tenant, part) VALUES (:copy, 1);
INSERT INTO "Log".events (tenant, part) VALUES (:copy, 2);

-- ## ledger_under_a_row_lock
-- @setup
CREATE TABLE accounts AS SELECT 100 AS balance;
CREATE TABLE ledger (id serial, balance_after int, at timestamptz DEFAULT now());
-- @session pay copies=2
BEGIN;
SELECT balance FROM accounts FOR UPDATE \gset
UPDATE accounts SET balance = :balance - :copy;
INSERT INTO ledger (balance_after) VALUES (:balance - :copy);
COMMIT;

-- ## backend_pid_of_copies
-- @setup
CREATE TABLE jobs AS SELECT NULL::int AS locked_by;
-- @session claim copies=2
UPDATE jobs SET locked_by = pg_backend_pid() WHERE locked_by IS NULL;

-- ## effect_with_a_generated_key
-- @setup
CREATE TABLE orders (id serial, customer int, part int);
-- @session order copies=2
INSERT INTO orders (customer, part) VALUES (:copy, 1);
INSERT INTO orders (customer, part) VALUES (:copy, 2) RETURNING id \gset
SELECT writeskew.record_effect('charge', 'order-' || :id);

-- ## idempotent_under_crashes
-- @setup
CREATE TABLE payments (id serial, key text UNIQUE, at timestamptz DEFAULT now());
-- @session pay copies=2 crashes=1
SELECT writeskew.record_effect('charge', 'k');
INSERT INTO payments (key) VALUES ('k') ON CONFLICT DO NOTHING;

-- ## rate_limit_with_a_stall
-- @setup
CREATE TABLE limits AS SELECT 0 AS grants, now() - interval '1 day' AS granted_at;
-- @session request copies=2
UPDATE limits SET grants = grants + 1, granted_at = clock_timestamp()
WHERE granted_at < clock_timestamp() - interval '1 minute';

-- ## schema_change_needs_a_copied_database
-- @setup
CREATE TABLE cache (id serial);
CREATE TABLE visits (id serial, at timestamptz DEFAULT now());
-- @session drop
DROP TABLE cache;
-- @session visit
INSERT INTO visits DEFAULT VALUES;
