"""Seeded random race files, small enough to run in every schedule, and made to fool a reduction.

All share one set-up, so one database serves them all.
"""

from random import Random

SETUP = """
CREATE TABLE a (id int PRIMARY KEY, n int NOT NULL, code text UNIQUE);
CREATE TABLE b (id serial PRIMARY KEY, n int, parent int REFERENCES a ON DELETE CASCADE);
CREATE TABLE c (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
CREATE TABLE d (n int UNIQUE, uses int DEFAULT 0);
CREATE TABLE e (parent int REFERENCES a DEFERRABLE INITIALLY DEFERRED,
                token uuid DEFAULT gen_random_uuid());
CREATE TABLE f (n int);
CREATE TABLE seen0 (n bigint); CREATE TABLE seen1 (n bigint); CREATE TABLE seen2 (n bigint);
CREATE SEQUENCE tickets;
CREATE VIEW total AS SELECT coalesce(sum(n), 0) AS n FROM a;
CREATE FUNCTION claim(k int) RETURNS int LANGUAGE plpgsql AS $$
BEGIN INSERT INTO d VALUES (k); RETURN 1; EXCEPTION WHEN unique_violation THEN RETURN 0; END $$;
CREATE FUNCTION peek(k int) RETURNS int LANGUAGE plpgsql AS $$
BEGIN IF (SELECT n FROM a WHERE id = k) > 10 THEN RETURN (SELECT count(*) FROM b); END IF;
RETURN 7; END $$;
CREATE FUNCTION take(k int) RETURNS int LANGUAGE plpgsql AS $$ DECLARE v int;
BEGIN SELECT id INTO v FROM a WHERE n = 10 ORDER BY id LIMIT 1 FOR UPDATE;
IF v > k THEN RAISE 'taken'; END IF;
UPDATE a SET n = 0 WHERE id = v; INSERT INTO b (parent) VALUES (v); RETURN coalesce(v, 0); END $$;
CREATE FUNCTION lock_row(k int) RETURNS int LANGUAGE plpgsql AS $$ DECLARE r record;
BEGIN SELECT k AS id INTO r; PERFORM FROM a WHERE id = r.id FOR UPDATE;
RETURN (SELECT coalesce(sum(n), 0) FROM a WHERE id = $1); END $$;
CREATE FUNCTION set_row(id int, n int) RETURNS bool LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN UPDATE a SET n = a.n * 2 + n WHERE a.id = id; RETURN FOUND; END $$;
CREATE FUNCTION count_rows(id int, k int) RETURNS int LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN RETURN coalesce((SELECT sum(n) FROM a WHERE a.id = id), k); END $$;
CREATE FUNCTION read_row(k int) RETURNS int LANGUAGE sql
AS 'SELECT coalesce(max(n), 0) FROM a WHERE id = read_row.k';
CREATE FUNCTION lock_key(k int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN PERFORM pg_advisory_xact_lock(k); END $$;
CREATE FUNCTION count_d() RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM d';
CREATE FUNCTION add_to_a() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN UPDATE a SET n = n + 100 WHERE id = NEW.n; RETURN NULL; END $$;
CREATE TRIGGER add_to_a AFTER INSERT ON f FOR EACH ROW EXECUTE FUNCTION add_to_a();
CREATE TABLE g (id int PRIMARY KEY, n int); INSERT INTO g VALUES (1, 1), (2, 2);
CREATE TRIGGER skip BEFORE UPDATE ON g FOR EACH ROW
EXECUTE FUNCTION suppress_redundant_updates_trigger();
CREATE EXTENSION btree_gist;
CREATE TABLE h (room int, days int4range, EXCLUDE USING gist (days WITH &&, room WITH =));
INSERT INTO h VALUES (2, '[1,2)');
CREATE TABLE i (id serial PRIMARY KEY, n int); INSERT INTO i VALUES (2, 0);
CREATE FUNCTION fetch_rows(k int) RETURNS int LANGUAGE plpgsql AS $$ DECLARE c refcursor; v int;
BEGIN OPEN c FOR SELECT n FROM a WHERE id >= k FOR UPDATE; MOVE c; FETCH c INTO v;
RETURN coalesce(v, 0); END $$;
INSERT INTO a VALUES (1, 10, 'x1'), (2, 10, 'x2');
"""

READS = [
    "SELECT n AS v FROM total",
    "SELECT count(*) AS v FROM b",
    "SELECT count(*) AS v FROM b WHERE parent = {k}",
    "SELECT count_d() AS v",
    "SELECT count(*) AS v FROM a WHERE id = {k}",
    "SELECT count(*) AS v FROM a WHERE id = 3",
    "SELECT count(*) AS v FROM a WHERE n = 10",
    "SELECT count(*) AS v FROM a WHERE code = 'x{k}'",
    "SELECT count(*) AS v FROM a JOIN b ON parent = a.id WHERE a.id = {k}",
    "SELECT n AS v FROM a WHERE id = {k} FOR UPDATE",
    "SELECT n AS v FROM a WHERE id = {k} FOR KEY SHARE",
    "SELECT n AS v FROM a WHERE id = {k} FOR NO KEY UPDATE NOWAIT",
    "SELECT id AS v FROM a WHERE n = 10 ORDER BY id FOR UPDATE LIMIT 1",
    "SELECT id AS v FROM a FOR UPDATE SKIP LOCKED LIMIT 1",
    "SELECT count(*) AS v FROM (SELECT FROM a WHERE id = {k} FOR SHARE) locked",
    "SELECT coalesce(sum(n), 0) AS v FROM (SELECT n FROM a WHERE id >= {k} FOR UPDATE) locked",
    "SELECT coalesce((SELECT id FROM a LIMIT 1), 0) AS v",
    "SELECT coalesce((SELECT n FROM b LIMIT 1), 0) AS v",
    "SELECT nextval('tickets') AS v",
    "SELECT setval('tickets', nextval('tickets') + 9) AS v",
    "SELECT n AS v FROM a WHERE id = {k} FOR NO KEY UPDATE",
    "SELECT is_called::int AS v FROM tickets",
    "SELECT pg_try_advisory_xact_lock({k})::int AS v",
    "SELECT pg_try_advisory_lock(hashtext('{k}'))::int AS v",
    "SELECT claim({k}) AS v",
    "SELECT peek({k}) AS v",
    "INSERT INTO b (n) VALUES ({k}) RETURNING id AS v",
    "INSERT INTO b (n, parent) VALUES ({k}, {k}) RETURNING id AS v",
    "UPDATE a SET n = n + 1 WHERE id = {k} AND n = 10 RETURNING n AS v",
    "SELECT take({k}) AS v",
    "SELECT lock_row({k}) AS v",
    "SELECT count_rows(1, {k}) AS v",
    "SELECT read_row({k}) AS v",
    "WITH job AS (SELECT id FROM a WHERE n = 10 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)"
    " UPDATE a SET n = {k} FROM job WHERE a.id = job.id RETURNING a.id AS v",
    "SELECT id AS v FROM a WHERE id >= {k} ORDER BY id LIMIT 1 FOR NO KEY UPDATE",
    "CLOSE ALL; DECLARE c CURSOR WITH HOLD FOR SELECT n AS v FROM a WHERE id = {k}; FETCH c",
    "CLOSE ALL; DECLARE c CURSOR FOR SELECT n AS v FROM a WHERE id = {k} FOR UPDATE; FETCH c",
    "SELECT fetch_rows({k}) AS v",
    "SELECT n AS v FROM a WHERE id = 3 FOR UPDATE",
    "SELECT EXISTS (SELECT FROM a WHERE id = 3 FOR UPDATE)::int AS v",
    "SELECT id AS v FROM a WHERE id = {k} AND n = 10 FOR KEY SHARE",
    "SELECT id AS v FROM a WHERE n = 11 LIMIT 1 FOR UPDATE SKIP LOCKED",
]
WRITES = [
    "UPDATE a SET n = n + {k} WHERE id = {k}",
    "UPDATE a SET n = :v WHERE id = {k}",
    "UPDATE a SET n = n * 2 WHERE code = 'x{k}'",
    "UPDATE a SET n = n + 1 WHERE n = 10",
    "UPDATE a SET n = (SELECT count(*) FROM d) WHERE id = {k}",
    "UPDATE a SET id = 3 WHERE id = {k}",
    "UPDATE a SET code = 'x3' WHERE id = {k}",
    "UPDATE b SET n = 9 WHERE parent = {k}",
    "DELETE FROM a WHERE id = {k}",
    "DELETE FROM d",
    "LOCK a IN SHARE MODE",
    "LOCK a IN EXCLUSIVE MODE NOWAIT",
    "LOCK b",
    "UPDATE g SET n = {k}",
    "WITH u AS (UPDATE a SET n = 0 WHERE id = {k} RETURNING id)"
    " DELETE FROM a WHERE id IN (SELECT 3 - id FROM u)",
    "INSERT INTO a VALUES (3, 10, 'x{k}')",
    "INSERT INTO a VALUES ({k}, 1) ON CONFLICT (id) DO UPDATE SET n = a.n * 3",
    "INSERT INTO a VALUES (3, {k})",
    "INSERT INTO a VALUES (4, 1, 'x{k}') ON CONFLICT (code) DO UPDATE SET n = 0 WHERE a.n = 10",
    "INSERT INTO b (n) VALUES (:v)",
    "INSERT INTO b (n, parent) VALUES ({k}, {k})",
    "INSERT INTO b (n, parent) VALUES ({k}, 3)",
    "INSERT INTO c VALUES ({k})",
    "INSERT INTO d VALUES ({k}) ON CONFLICT DO NOTHING",
    "INSERT INTO d VALUES ({k}), (3 - {k}) ON CONFLICT (n) DO UPDATE SET uses = d.uses + 1",
    "INSERT INTO e VALUES ({k})",
    "INSERT INTO f VALUES ({k})",
    "INSERT INTO d VALUES ({k}, nextval('tickets')) ON CONFLICT (n) DO UPDATE SET uses = 0",
    "INSERT INTO f SELECT id FROM a WHERE id = {k}",
    "UPDATE a SET n = 11 WHERE id IN (SELECT id FROM a WHERE n = 10 FOR UPDATE SKIP LOCKED)",
    "DELETE FROM a WHERE id = (SELECT id FROM a WHERE n = 10 LIMIT 1 FOR UPDATE)",
    "DELETE FROM g WHERE id = (SELECT 1 + peek({k}) % 2)",
    "SELECT set_row({k}, 1)",
    "SELECT lock_key({k})",
    "SELECT pg_advisory_xact_lock({k})",
    "SELECT pg_advisory_xact_lock_shared({k})",
    "CLOSE ALL; DECLARE c CURSOR FOR SELECT FROM a ORDER BY id = {k} FOR UPDATE; FETCH ALL c",
    "INSERT INTO h VALUES ({k}, '[1,3)')",
    "UPDATE h SET room = 3 - room WHERE room = {k}",
    "INSERT INTO i (n) VALUES ({k}) ON CONFLICT (id) DO UPDATE SET n = -excluded.n",
]
LEVELS = ["READ COMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE", None]
INVARIANTS = [
    "(SELECT count(*) FROM b) <= (SELECT count(*) FROM d)",
    "(SELECT n FROM total) = 20 OR EXISTS (SELECT FROM b)",
    "NOT EXISTS (SELECT FROM seen0) OR EXISTS (SELECT FROM seen1)",
    "true",
]
_OBSERVED_ROWS = {"a": "t", "c": "t", "d": "t", "e": "parent", "f": "t", "g": "t", "i": "n"}
_OBSERVED_ROWS |= dict.fromkeys(["h", "seen0", "seen1", "seen2"], "t")


def generate_race(seed, max_steps=8):
    """Return the text of a race of about `max_steps` steps, without its set-up."""
    random = Random(seed)
    copies, *_ = random.choices([[1, 1], [2], [3], [1, 1, 1], [2, 1]], weights=[24, 4, 1, 2, 1])
    while True:
        # Few kinds of statement in one race, so that its sessions meet.
        reads, writes = random.sample(READS, 2), random.sample(WRITES, 3)
        shared_level = random.choice([[level] for level in LEVELS] + [LEVELS] * 3)
        sessions = [
            _generate_session(random, index, count, reads, writes, shared_level)
            for index, count in enumerate(copies)
        ]
        if sum(steps for _, steps in sessions) <= max_steps - (sum(copies) > 2):
            break
    # Unless the ids of b are observed, the order of their sequence is taken not to matter.
    rows = _OBSERVED_ROWS | {"b": random.choice(["t", "(n, parent)"])}
    observed = (
        f"(SELECT array_agg({row} ORDER BY {row}) FROM {name} t)" for name, row in rows.items()
    )
    return "\n".join(
        [
            *(text for text, _ in sessions),
            f"-- @invariant\nSELECT {random.choice(INVARIANTS)};",
            f"-- @observe\nSELECT {', '.join(observed)};",
        ]
    )


def _generate_session(random, index, copies, reads, writes, levels):
    """Return its text, and about how many steps its copies take."""
    statements = [
        random.choice([f"{random.choice(reads)} \\gset", f"{random.choice(writes)};"])
        for _ in range(random.randint(1, 3))
    ]
    if any("gset" in statement for statement in statements) and random.random() < 0.4:
        statements.append(f"INSERT INTO seen{index} VALUES (:v);")
    level = random.choice(levels)
    if level and random.random() < 0.2:
        failure = random.choice(["", "", "SELECT 1 / 0;", "SAVEPOINT t; SELECT 1 / 0;"])
        statements[:1] = [f"SAVEPOINT s; {statements[0]}", f"{failure} ROLLBACK TO s;"]
    step_count = len(statements) + 1 if level else 2 * len(statements)
    if level:
        ending = random.choice(["COMMIT;"] * 9 + ["ROLLBACK;"])
        statements = [f"BEGIN ISOLATION LEVEL {level};", *statements, ending]
    options = random.choice(["", "", "", "retry=40001,40P01"])
    lines = [
        f"-- @session s{index} copies={copies} catch=22012 {options}",
        "\\set v 5",
        *statements,
    ]
    return "\n".join(line.format(k=random.randint(1, 2)) for line in lines), step_count * copies
