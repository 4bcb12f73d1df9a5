"""Every execution starts from the same state, or the restorer says that it cannot."""

from contextlib import closing

import pytest

from writeskew.postgres.connection import Connection, QueryError
from writeskew.postgres.restore import RestoreError, TemplateRestorer, UndoLogRestorer
from writeskew.postgres.table_undo import SMALL_TABLE_ROWS
from writeskew.postgres.temporary_database import TemporaryDatabase

SCHEMA = r"""
CREATE TABLE "Odd ""name" (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone int, t text, f float8, j json, a int[],
    at timestamptz, b bytea, twice int GENERATED ALWAYS AS (id * 2) STORED);
ALTER TABLE "Odd ""name" DROP gone;
INSERT INTO "Odd ""name" (t, f, j, a, at, b) VALUES
    (E'a "b", (c) \\ {d}\n', 0.1 + 0.2::float8, '{"k":  1}', '[2:3]={1,NULL}', now(), '\x00ff'),
    ('', 'NaN', 'null', '{}', 'infinity', ''), (NULL, NULL, NULL, NULL, NULL, NULL);
CREATE TABLE children (parent int REFERENCES "Odd ""name" ON DELETE CASCADE, n serial);
INSERT INTO children VALUES (1), (1), (3);
CREATE TABLE audit (n int);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO public.audit VALUES (1); RETURN NULL; END $$;
CREATE TRIGGER usual AFTER INSERT OR DELETE ON children EXECUTE FUNCTION audit();
CREATE TRIGGER always AFTER INSERT OR DELETE ON children EXECUTE FUNCTION audit();
ALTER TABLE children ENABLE ALWAYS TRIGGER always;
CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10);
CREATE TABLE high PARTITION OF parts FOR VALUES FROM (10) TO (99);
CREATE TABLE uses (part int REFERENCES parts ON UPDATE CASCADE);
CREATE TABLE empty ();
INSERT INTO parts VALUES (2), (1); INSERT INTO uses VALUES (1);
ANALYZE children;
"""
CHANGES = """
SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -3; SET DateStyle = German;
UPDATE "Odd ""name" SET t = 'new' WHERE id = 1;
DELETE FROM "Odd ""name" WHERE id = 3;
INSERT INTO "Odd ""name" DEFAULT VALUES; INSERT INTO children VALUES (2);
UPDATE parts SET id = 11 WHERE id = 1;
INSERT INTO empty DEFAULT VALUES;
RESET ALL
"""
TABLES = ['"Odd ""name"', "children", "audit", "parts", "uses", "empty"]
STATISTICS_QUERY = """
SELECT relname, relpages, reltuples, pg_relation_size(oid) <= 8192 FROM pg_class
WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' ORDER BY 1
"""


@pytest.fixture(params=["postgres_dsn", "createdb_dsn"])
def database(request):
    """Return a temporary database of a superuser, or of a role that has only CREATEDB."""
    with TemporaryDatabase(request.getfixturevalue(request.param)) as temporary:
        yield temporary


@pytest.fixture
def admin(postgres_dsn, database):
    with closing(Connection(postgres_dsn, dbname=database.name)) as connection:
        yield connection


def read_state(connection):
    """Return the rows in physical order, the sequences, and the table statistics."""
    queries = [f"SELECT t::text FROM {table} t" for table in TABLES]
    queries.append("SELECT sequencename, last_value FROM pg_sequences ORDER BY 1")
    return [connection.run(query) for query in [*queries, STATISTICS_QUERY]]


@pytest.mark.all_versions
def test_rows_row_order_sequences_and_statistics_are_restored(database):
    connection = database.connect()
    connection.run(SCHEMA)
    before = read_state(connection)
    restorer = UndoLogRestorer(database)
    for _ in range(70):  # More than fills a page with dead rows.
        connection.run(CHANGES)
        assert read_state(connection) != before
        restorer.restore()
        assert read_state(connection) == before
    restorer.verify()


def test_only_the_changed_rows_of_a_large_table_are_rewritten(database):
    connection = database.connect()
    row_count = 3 * SMALL_TABLE_ROWS
    connection.run(f"CREATE TABLE t AS SELECT id, 0 AS n FROM generate_series(1, {row_count}) id")
    untouched = "SELECT ctid, xmin FROM t WHERE id = 500"
    before = connection.run(untouched)
    restorer = UndoLogRestorer(database)
    for changed in (9, 7, 9, 7):
        connection.run(f"UPDATE t SET n = 1 WHERE id = {changed}; INSERT INTO t VALUES (0, 1)")
        restorer.restore()
        assert connection.run("SELECT count(*), sum(n) FROM t") == ((str(row_count), "0"),)
    assert connection.run(untouched) == before
    assert connection.run("SELECT id FROM t WHERE id IN (7, 8, 9)") == (("8",), ("7",), ("9",))

    restorer.enable_full_reload()
    for changed in (1, 2, 3, 4):
        assert connection.run("SELECT id FROM t") == tuple((str(n + 1),) for n in range(row_count))
        connection.run(f"UPDATE t SET n = 1 WHERE id = {changed}")
        restorer.restore()


def test_drifting_row_order_of_a_large_table_is_an_error(database):
    connection = database.connect()
    connection.run(f"CREATE TABLE t AS SELECT generate_series(0, {SMALL_TABLE_ROWS}) AS id")
    restorer = UndoLogRestorer(database)
    take_first = "DELETE FROM t WHERE id = (SELECT id FROM t LIMIT 1)"
    for _ in range(2):
        connection.run(take_first)
        restorer.restore()
    connection.run(take_first)
    with pytest.raises(RestoreError, match="Each order changes other rows"):
        restorer.restore()


TABLE = "CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2);"
TRIGGER = """
CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
CREATE TRIGGER x BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f();
ALTER TABLE t DISABLE TRIGGER x;
"""
WRITE = "INSERT INTO t (n) VALUES (3); UPDATE t SET n = 4 WHERE n = 1"
EVENT_TRIGGER = """
CREATE TABLE ddl_log (tag text);
CREATE FUNCTION log_ddl() RETURNS event_trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO public.ddl_log VALUES (TG_TAG); END $$;
CREATE EVENT TRIGGER log_ddl ON ddl_command_end EXECUTE FUNCTION log_ddl();
ALTER EVENT TRIGGER log_ddl ENABLE ALWAYS;
"""


def assert_restores(database, observer, write, query="TABLE t", session=None):
    expected = observer.run(query)
    session = session or database.connect()
    with closing(UndoLogRestorer(database)) as restorer:
        for _ in range(25):  # Enough to compact the table.
            session.run(write)
            assert observer.run(query) != expected
            restorer.restore()
            assert observer.run(query) == expected
        restorer.verify()
    assert observer.run(query) == expected


@pytest.mark.parametrize(
    "schema",
    [
        pytest.param(
            """CREATE SCHEMA app; SET search_path = app, public;
            CREATE FUNCTION is_positive(int) RETURNS bool RETURN $1 > 0;
            CREATE FUNCTION is_valid(int) RETURNS bool LANGUAGE plpgsql
                AS 'BEGIN RETURN is_positive($1); END';
            ALTER TABLE t ADD CHECK (is_valid(n)), ADD kind regproc DEFAULT 'is_valid'""",
            id="CHECK with a bare function name",
        ),
        pytest.param(
            """ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY, ADD UNIQUE (n);
            CREATE POLICY p ON t USING (n <> 2);
            CREATE TABLE child (n int REFERENCES t (n) ON DELETE CASCADE);
            INSERT INTO child VALUES (2);
            ALTER TABLE child ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""",
            id="FORCE ROW LEVEL SECURITY",
        ),
        pytest.param(
            """ALTER TABLE t ADD UNIQUE (n), ADD parent int DEFAULT 2;
            ALTER TABLE t ADD FOREIGN KEY (parent) REFERENCES t (n) DEFERRABLE INITIALLY DEFERRED;
            CREATE TABLE child (n int REFERENCES t (n)); INSERT INTO child VALUES (2)""",
            id="NO ACTION foreign keys",
        ),
        pytest.param("CREATE RULE keep AS ON DELETE TO t DO INSTEAD NOTHING", id="rule"),
    ],
)
def test_table_is_restored_despite_its_definition(database, admin, schema):
    session = database.connect()
    session.run(TABLE + schema)
    assert_restores(database, admin, WRITE, session=session)


@pytest.mark.all_versions
def test_generated_column_is_restored(database, admin):
    kind = "VIRTUAL" if int(database.server_version[:2]) >= 18 else "STORED"
    database.connect().run(f"{TABLE} ALTER TABLE t ADD m int GENERATED ALWAYS AS (n * 2) {kind}")
    assert_restores(database, admin, WRITE)


def test_published_table_without_a_key_is_restored(database, admin):
    session = database.connect()
    session.run(f"{TABLE} CREATE PUBLICATION p FOR TABLE t")
    assert_restores(database, admin, "INSERT INTO t VALUES (3)")
    with pytest.raises(QueryError, match="55000"):
        session.run("DELETE FROM t")


def test_write_of_a_replica_is_restored(database, admin):
    database.connect().run(TABLE)
    assert_restores(
        database, admin, f"SET session_replication_role = replica; {WRITE}", session=admin
    )


def test_restore_fires_no_event_trigger(postgres_dsn):
    with TemporaryDatabase(postgres_dsn) as database:
        session = database.connect()
        session.run(f"{TABLE} {TRIGGER} ALTER TABLE t ENABLE ALWAYS TRIGGER x; {EVENT_TRIGGER}")
        write = f"{WRITE}; CREATE TEMP TABLE scratch (id serial PRIMARY KEY) ON COMMIT DROP"
        assert_restores(database, session, write, "SELECT n::text FROM t UNION ALL TABLE ddl_log")


@pytest.mark.parametrize(
    "write", ["SELECT setval('s', 50)", "SELECT setval('s', 50, false)", "SELECT nextval('s')"]
)
def test_sequence_is_restored(database, admin, write):
    database.connect().run("CREATE SEQUENCE s CACHE 10")
    assert_restores(
        database, admin, f"DISCARD SEQUENCES; {write}", "SELECT last_value, is_called FROM s"
    )


def test_table_of_another_owner_is_tolerated_until_it_changes(createdb_dsn, postgres_dsn):
    with (
        TemporaryDatabase(createdb_dsn) as database,
        closing(Connection(postgres_dsn, dbname=database.name)) as admin,
    ):
        admin.run(
            "CREATE TABLE hidden (id serial); CREATE TABLE shared (n int);"
            "CREATE SCHEMA private CREATE TABLE t (id serial); GRANT ALL ON shared TO PUBLIC"
        )
        session = database.connect()
        session.run(TABLE)
        assert_restores(database, session, WRITE)
        restorer = UndoLogRestorer(database)
        session.run("INSERT INTO shared VALUES (1)")
        with pytest.raises(RestoreError, match="shared"):
            restorer.restore()


@pytest.mark.all_versions
def test_change_that_cannot_be_undone_is_detected(database):
    session = database.connect()
    session.run(f"{TABLE} {TRIGGER} CREATE TYPE e AS ENUM (); CREATE SEQUENCE s;")
    session.run("CREATE MATERIALIZED VIEW v AS TABLE t; CREATE UNIQUE INDEX ON v (n)")
    for change in (
        "ALTER TABLE t ENABLE TRIGGER x",
        "ALTER TABLE t DISABLE TRIGGER USER; UPDATE t SET n = 7 WHERE n = 1",
        "REFRESH MATERIALIZED VIEW CONCURRENTLY v",
        "ALTER TABLE t ALTER n SET DEFAULT 1",
        "ALTER TABLE t ADD CHECK (n > 0)",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "GRANT SELECT ON t TO PUBLIC",
        "ALTER FUNCTION f STABLE",
        "ALTER TYPE e ADD VALUE 'a'",
        "ALTER SEQUENCE s INCREMENT 2",
        "CREATE TABLE other ()",
        "PERFORM lo_create(0)",
        "TRUNCATE t",
    ):
        with closing(UndoLogRestorer(database)) as restorer:
            session.run(f"DO $$ BEGIN {change}; END $$")
            with pytest.raises(RestoreError):
                restorer.restore()


def test_failed_restore_changes_no_table(database):
    session = database.connect()
    session.run(f"{TABLE} CREATE TABLE u AS TABLE t; ALTER TABLE u ADD CHECK (n > 1) NOT VALID")
    restorer = UndoLogRestorer(database)
    session.run("INSERT INTO t VALUES (3); INSERT INTO u VALUES (3)")
    with pytest.raises(RestoreError, match="23514"):
        restorer.restore()
    assert session.run("TABLE t") == session.run("TABLE u") == (("1",), ("2",), ("3",))


def test_row_that_comes_back_different_is_detected(database):
    session = database.connect()
    session.run(
        "CREATE FUNCTION draw() RETURNS float8 IMMUTABLE LANGUAGE plpgsql"
        f" AS 'BEGIN RETURN random(); END'; {TABLE}"
        "ALTER TABLE t ADD r float8 GENERATED ALWAYS AS (n + draw()) STORED"
    )
    restorer = UndoLogRestorer(database)
    session.run(WRITE)
    with pytest.raises(RestoreError, match="P0001"):
        restorer.restore()


def test_verify_detects_a_write_that_the_log_missed(database):
    session = database.connect()
    session.run(TABLE)
    restorer = UndoLogRestorer(database)
    session.run(f"SET writeskew.is_restoring = on; {WRITE}")
    with pytest.raises(RestoreError, match="rows of t"):
        restorer.verify()


@pytest.mark.all_versions
@pytest.mark.parametrize("restorer_type", [UndoLogRestorer, TemplateRestorer])
def test_write_to_a_foreign_table_is_refused(postgres_dsn, restorer_type):
    with TemporaryDatabase(postgres_dsn) as database:
        session = database.connect()
        ((directory,),) = session.run("SHOW unix_socket_directories")
        session.run(
            f"""{TABLE} CREATE EXTENSION postgres_fdw;
            CREATE SERVER loopback FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '{directory}', dbname '{database.name}');
            CREATE USER MAPPING FOR PUBLIC SERVER loopback OPTIONS (user 'writeskew');
            CREATE FOREIGN TABLE remote (n int) SERVER loopback OPTIONS (table_name 't')"""
        )
        restorer_type(database)
        for write in ("INSERT INTO remote VALUES (3)", "DELETE FROM remote"):
            with pytest.raises(QueryError, match="0A000"):
                session.run(write)
        assert session.run("TABLE remote") == (("1",), ("2",))
