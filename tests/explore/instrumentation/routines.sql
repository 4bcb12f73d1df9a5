CREATE TABLE accounts (
    id serial PRIMARY KEY,
    balance int NOT NULL CHECK (balance >= 0),
    doubled int GENERATED ALWAYS AS (balance * 2) STORED,
    document json DEFAULT '{"nul": "\u0000"}',
    "it's ""quoted"" 雪" text
);
INSERT INTO accounts (balance) VALUES (10), (20), (30);
CREATE TABLE entries (account_id int REFERENCES accounts ON DELETE CASCADE, amount int);
CREATE TABLE events (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
CREATE TABLE early_events PARTITION OF events FOR VALUES FROM (0) TO (10);
CREATE TABLE late_events PARTITION OF events FOR VALUES FROM (10) TO (20);
CREATE TABLE no_columns ();
CREATE TABLE secrets (id int, is_visible bool);
INSERT INTO secrets VALUES (1, true), (2, false);
ALTER TABLE secrets ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY visible ON secrets USING (is_visible AND now() > '2000-01-01');
CREATE TYPE pair AS (low int, high int[]);
CREATE DOMAIN moment AS timestamptz DEFAULT now();
CREATE TABLE leases (
    id int,
    granted_at timestamptz DEFAULT now() CONSTRAINT is_past CHECK (granted_at <= now()),
    granted_on date DEFAULT CURRENT_DATE,
    renewed_at moment
);
COMMENT ON CONSTRAINT is_past ON leases IS 'A comment';
CREATE VIEW live_leases WITH (security_barrier) AS
    SELECT id, CURRENT_TIMESTAMP(0) FROM leases WHERE granted_at > now() - interval '1 minute'
    WITH CHECK OPTION;
CREATE RULE renew AS ON DELETE TO live_leases DO INSTEAD UPDATE leases SET granted_at = now();

CREATE FUNCTION get_diagnostics() RETURNS text LANGUAGE plpgsql AS $$
DECLARE row_total int; context text; trace text := '';
BEGIN
    UPDATE accounts SET balance = balance WHERE id < 3;
    IF FOUND AND random() >= 0 THEN GET DIAGNOSTICS row_total = ROW_COUNT; END IF;
    trace := format('%s %s', FOUND, row_total);
    PERFORM FROM accounts WHERE false FOR UPDATE;
    trace := trace || random() * 0 || FOUND;
    GET DIAGNOSTICS row_total = ROW_COUNT, context = PG_CONTEXT;
    PERFORM id /* PERFORM; /* nested */ */ FROM accounts FOR SHARE;
    trace := trace || row_total || context || (now() - CURRENT_TIMESTAMP) || random() * 0;
    GET DIAGNOSTICS row_total = ROW_COUNT;
    RETURN trace || row_total || FOUND;
END $$;

CREATE FUNCTION run_loops(INOUT total int, OUT bounds pair) LANGUAGE plpgsql AS $body$
#variable_conflict use_variable
<<outer_block>>
DECLARE
    "größe" CONSTANT int NOT NULL DEFAULT (SELECT count(*) FROM accounts); -- 雪; END
    step ALIAS FOR $1;
    open int = 0;
    account accounts%ROWTYPE;
DECLARE
    item int;
BEGIN
    bounds.high[(SELECT 1)] := größe;
    open = 1;
    <<counting>> WHILE open <= (SELECT max(id) FROM accounts) LOOP
        open := open + 1;
        FOR i IN REVERSE 4..1 BY 2 LOOP
            CONTINUE counting WHEN EXISTS (SELECT FROM accounts WHERE id = open + i);
            total := total + i;
        END LOOP;
    END LOOP counting;
    FOR account IN SELECT * FROM accounts ORDER BY id FOR UPDATE LOOP
        CASE account.id WHEN 1, 5 THEN CONTINUE;
            WHEN (SELECT 2 FROM accounts LIMIT 1) THEN total := total + 100;
            ELSE total := total + 1000;
        END CASE;
    END LOOP;
    FOREACH item IN ARRAY ARRAY(SELECT id FROM accounts) LOOP
        CASE WHEN item = 1 THEN NULL; WHEN item IN (SELECT id FROM accounts) THEN bounds.low := item;
        END CASE;
    END LOOP;
    LOOP EXIT outer_block WHEN (SELECT true FROM accounts LIMIT 1); END LOOP;
END outer_block $body$;

CREATE FUNCTION read_cursors() RETURNS SETOF int LANGUAGE plpgsql AS $$
DECLARE
    bound NO SCROLL CURSOR (low int) FOR SELECT id FROM accounts WHERE id >= low FOR UPDATE;
    unbound refcursor;
    found_id int;
BEGIN
    OPEN bound(low := 2);
    FETCH bound INTO found_id;
    UPDATE accounts SET balance = balance + 1 WHERE CURRENT OF bound;
    MOVE FORWARD ALL IN bound;
    CLOSE bound;
    RETURN NEXT found_id;
    FOR account IN bound(3) LOOP RETURN NEXT account.id; END LOOP;
    OPEN unbound SCROLL FOR EXECUTE format('SELECT id FROM %I WHERE id > $1', 'accounts') USING 0;
    FETCH ABSOLUTE 1 + 1 FROM unbound INTO found_id;
    RETURN NEXT found_id;
    EXECUTE 'SELECT id FROM accounts WHERE ''now()'' <> now()::text AND id = $1 FOR UPDATE'
        USING 1 INTO STRICT found_id;
    RETURN QUERY SELECT balance FROM accounts WHERE id = found_id FOR NO KEY UPDATE;
    RETURN QUERY EXECUTE 'SELECT length(''now()' || 'now()'') WHERE ' || 'now() IS NOT NULL';
    RETURN;
END $$;

CREATE FUNCTION withdraw(account_id int, amount int) RETURNS int
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public AS '
DECLARE remaining int;
BEGIN
    ASSERT amount > 0, ''The amount must be positive.'';
    SELECT INTO remaining balance FROM accounts WHERE id = account_id FOR UPDATE;
    IF NOT FOUND THEN
        RAISE EXCEPTION ''No account % among %'', account_id, (SELECT count(*) FROM accounts)
            USING ERRCODE = ''P0002'', DETAIL = E''It\''s; gone'';
    END IF;
    PERFORM pg_advisory_xact_lock(7, account_id);
    UPDATE accounts SET balance = balance - amount WHERE id = account_id
        RETURNING balance INTO STRICT remaining;
    RETURN remaining;
END';

CREATE FUNCTION try_withdraw(amount int) RETURNS text LANGUAGE plpgsql AS $$
DECLARE context text;
BEGIN
    BEGIN
        RETURN withdraw(1, amount);
    EXCEPTION WHEN check_violation OR SQLSTATE 'P0002' THEN
        GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
        INSERT INTO events VALUES (amount % 20, SQLSTATE);
        RAISE NOTICE '%', SQLERRM;
    END;
    DO $nested$ BEGIN INSERT INTO no_columns DEFAULT VALUES; END $nested$;
    RETURN context;
END $$;

CREATE FUNCTION apply_entry() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.amount := withdraw(NEW.account_id, NEW.amount);
    RETURN NEW;
END $$;
CREATE TRIGGER apply_entry BEFORE INSERT ON entries FOR EACH ROW EXECUTE FUNCTION apply_entry();

CREATE PROCEDURE commit_batches(INOUT levels text) LANGUAGE plpgsql AS $$
DECLARE account record;
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    LOCK TABLE events;
    INSERT INTO events VALUES (1, 'kept');
    COMMIT AND CHAIN;
    levels := current_setting('transaction_isolation');
    INSERT INTO events VALUES (2, 'rolled back');
    ROLLBACK;
    FOR account IN SELECT id FROM accounts LOOP
        INSERT INTO events VALUES (account.id + 10, 'kept');
        COMMIT;
    END LOOP;
    IF levels <> '' THEN RETURN; END IF;
    levels := 'unreachable';
END $$;

CREATE FUNCTION add_event(int) RETURNS SETOF events LANGUAGE sql AS $$
    INSERT INTO events VALUES ($1, 'sql'); -- A comment; with a semicolon
    SELECT * FROM events ORDER BY id FOR UPDATE
$$;
CREATE FUNCTION add_event_atomically(event_id int) RETURNS bigint LANGUAGE sql BEGIN ATOMIC
    INSERT INTO events VALUES (event_id, CASE WHEN now() IS NOT NULL THEN 'atomic' END);
    SELECT count(*) FROM events;
END;
CREATE FUNCTION count_events(at timestamptz DEFAULT now()) RETURNS bigint LANGUAGE sql
    RETURN (SELECT count(*) FROM events WHERE at <= clock_timestamp());
CREATE FUNCTION count_in_parallel() RETURNS bigint LANGUAGE plpgsql PARALLEL SAFE
    AS $$ BEGIN RETURN (SELECT count(*) FROM accounts WHERE now() IS NOT NULL); END $$;
CREATE FUNCTION count_in_leader() RETURNS bigint LANGUAGE plpgsql PARALLEL RESTRICTED
    AS $$ BEGIN RETURN (SELECT count(*) FROM accounts); END $$;

CREATE FUNCTION return_record() RETURNS record LANGUAGE plpgsql
AS $$ BEGIN RETURN (withdraw(1, 1), 'x'); END $$;
CREATE FUNCTION return_row() RETURNS entries LANGUAGE plpgsql
AS $$ BEGIN RETURN ROW(withdraw(1, 1), 2); END $$;
CREATE FUNCTION return_by_form(form int) RETURNS text LANGUAGE plpgsql AS $$
#variable_conflict use_column
<<outermost>>
DECLARE
    locked CURSOR FOR SELECT id FROM accounts ORDER BY id FOR SHARE LIMIT 1;
    n int;
BEGIN
    ASSERT form > 0, 'form';
    CASE form
    WHEN 1 THEN RETURN EXISTS (SELECT FROM accounts);
    WHEN 2 THEN RETURN id FROM accounts ORDER BY id LIMIT 1 OFFSET 1;
    WHEN 3 THEN RETURN id FROM accounts ORDER BY id FETCH FIRST ROW ONLY -- A comment.
    ;
    WHEN 4 THEN n := id FROM accounts ORDER BY id LIMIT 1 FOR UPDATE; RETURN n;
    WHEN 5 THEN
        FOR each IN locked LOOP UPDATE accounts SET balance = 1 WHERE CURRENT OF locked; END LOOP;
        RETURN FOUND;
    WHEN 6 THEN RETURN (regexp_matches('a12', '\d+'))[1];
    WHEN 7 THEN RETURN return_record() AS named;
    WHEN 8 THEN RETURN withdraw(1, 99);
    ELSE PERFORM FROM accounts;
    END CASE;
END outermost $$;
CREATE FUNCTION return_literals() RETURNS TABLE (id int, name text) LANGUAGE sql
AS $$ SELECT id, 'x' FROM accounts UNION ALL (SELECT 0, NULL OFFSET 0) ORDER BY 1 LIMIT 3; $$;
CREATE FUNCTION return_subquery() RETURNS int8 SECURITY DEFINER RETURN (SELECT count(*) FROM accounts);
CREATE FUNCTION return_entry() RETURNS entries RETURN ROW((SELECT min(id) FROM accounts), 2);
CREATE FUNCTION return_second() RETURNS int LANGUAGE sql
AS 'WITH ids AS (SELECT id FROM accounts) (TABLE ids ORDER BY 1 OFFSET 1)';
CREATE VIEW first_account AS SELECT id FROM accounts ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED;
