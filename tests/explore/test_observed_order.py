"""The order of generated values and of rows is explored exactly if something can observe it."""

from contextlib import closing

import pytest

from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.profile import ROW_ORDER
from writeskew.explore.dependence.workload import Workload
from writeskew.postgres.connection import Connection

SCHEMA = """
BEGIN;
CREATE SEQUENCE s;
CREATE TABLE plain (id serial PRIMARY KEY, n int NOT NULL, at timestamptz, span tstzrange);
CREATE TABLE child (parent int REFERENCES plain);
CREATE TABLE shards (shard int PRIMARY KEY, n int, rank int UNIQUE);
CREATE TABLE daily (n int, day date DEFAULT current_date, UNIQUE (n, day));
CREATE TABLE events (id serial, at timestamptz DEFAULT now(), PRIMARY KEY (id, at));
CREATE TABLE leases (span tstzrange, EXCLUDE USING gist (span WITH &&));
CREATE TABLE partial (id int GENERATED ALWAYS AS IDENTITY, n int, deleted_at timestamptz);
CREATE UNIQUE INDEX ON partial (n) WHERE id > 2 AND deleted_at IS NULL;
CREATE DOMAIN future AS timestamptz CHECK (VALUE > now());
CREATE TABLE reminders (at future);
CREATE FUNCTION keep_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TABLE prizes (id serial, n int);
CREATE TRIGGER odd AFTER INSERT ON prizes
FOR EACH ROW WHEN (NEW.id % 2 = 1) EXECUTE FUNCTION keep_row();
CREATE TABLE supertype (at timestamptz);
CREATE TABLE subtype (at timestamptz DEFAULT now()) INHERITS (supertype);
CREATE TABLE audited (id serial);
CREATE FUNCTION audit_row() RETURNS trigger LANGUAGE plpgsql
AS 'DECLARE r ALIAS FOR new; BEGIN UPDATE shards SET n = r.id; RETURN NULL; END';
CREATE TRIGGER audit AFTER INSERT ON audited FOR EACH ROW EXECUTE FUNCTION audit_row();
CREATE FUNCTION count_shards() RETURNS int8 STABLE RETURN (SELECT count(*) FROM shards);
CREATE DOMAIN shard_number AS int CHECK (VALUE < count_shards());
CREATE FUNCTION get_jitter() RETURNS interval RETURN random() * interval '1 s';
CREATE TABLE jobs (n int, run_at timestamptz);
CREATE FUNCTION delay_job() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE delay interval := get_jitter();
BEGIN delay := delay * 2; NEW.run_at := '2030-01-01'::date + delay; RETURN NEW; END $$;
CREATE TRIGGER delay BEFORE UPDATE ON jobs FOR EACH ROW EXECUTE FUNCTION delay_job();
CREATE FUNCTION draw(OUT x float) LANGUAGE plpgsql AS 'BEGIN x := random(); END';
"""


@pytest.fixture(scope="module")
def catalog(postgres_dsn):
    """Its schema is never committed."""
    with closing(Connection(postgres_dsn)) as connection:
        connection.run(SCHEMA)
        yield Catalog(connection)


def create_workload(catalog, sql):
    workload = Workload(catalog, (), is_application=False)
    workload.get_profile(sql)
    return workload


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO daily (n) VALUES (1)",
        "INSERT INTO leases VALUES (tstzrange(now(), NULL))",
        "INSERT INTO child VALUES (random() * 10)",
        "INSERT INTO partial (n) VALUES (1)",
        "INSERT INTO prizes (n) VALUES (1)",
        "INSERT INTO reminders VALUES ('2030-01-01')",
        "INSERT INTO shards VALUES (nextval('s') % 2)",
        "INSERT INTO shards VALUES (random() * 8) ON CONFLICT (shard) DO UPDATE SET n = 1",
        "INSERT INTO shards VALUES (random()) ON CONFLICT ON CONSTRAINT c DO UPDATE SET n = 1",
        "UPDATE daily SET (n, day) = (1, DEFAULT)",
        "INSERT INTO subtype DEFAULT VALUES RETURNING at",
        "INSERT INTO audited DEFAULT VALUES",
        "INSERT INTO plain (n) VALUES (generate_series(1, (random() * 3)::int))",
        "UPDATE plain SET span = tstzrange(at, now())",
        "UPDATE plain SET n = CASE WHEN at > current_timestamp THEN 1 END",
        "INSERT INTO plain (n) SELECT random() FROM shards ORDER BY 1",
        "UPDATE jobs SET n = 1 RETURNING run_at",
        "UPDATE plain SET at = now() + get_jitter() WHERE get_jitter() > '0.5 s'",
        "DELETE FROM jobs WHERE n = draw()",
        "DO 'DECLARE r float := random(); s float := r; BEGIN DELETE FROM jobs WHERE n < s; END'",
    ],
)
def test_stored_value_that_can_decide_a_result_is_observed(catalog, sql):
    assert create_workload(catalog, sql).sources


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO events DEFAULT VALUES",
        "INSERT INTO shards VALUES (nextval('s'))",
        "UPDATE partial SET deleted_at = now()",
        "UPDATE plain SET at = CASE WHEN n > 0 THEN now() + random() * interval '1 s' END",
        "INSERT INTO plain (n, at) SELECT n, now() + get_jitter() FROM shards",
        "INSERT INTO shards SELECT 1, random()",
        "UPDATE jobs SET n = 1",
        "DO 'DECLARE r float := random(); BEGIN UPDATE plain SET n = r; END'",
    ],
)
def test_value_that_is_only_stored_is_not_observed(catalog, sql):
    assert create_workload(catalog, sql).sources == set()


@pytest.mark.parametrize(
    ("sql", "is_observed"),
    [
        ("SELECT n FROM shards ORDER BY shard", False),
        ("SELECT n FROM shards ORDER BY rank", True),
        ("SELECT array_agg(n ORDER BY n) FROM shards", False),
        ("SELECT array_agg(n ORDER BY shard) FROM shards", False),
        ("SELECT array_agg(shard ORDER BY n) FROM shards", True),
        ("SELECT shard FROM shards, plain WHERE shard = id LIMIT 1", True),
        ("UPDATE plain SET n = s.n FROM shards s WHERE id = 1", True),
        ("UPDATE plain SET n = s.n FROM shards s WHERE id = 1 AND shard = 1", False),
        ("MERGE INTO plain USING shards ON id = shard WHEN MATCHED THEN DELETE", True),
    ],
)
def test_row_order_is_observed_unless_ties_cannot_show(catalog, sql, is_observed):
    profile = Workload(catalog, (), is_application=False).get_profile(sql)
    (shards,) = catalog.find_relations("shards")
    assert ((shards.oid, ROW_ORDER) in profile.observed_columns) == is_observed


def test_statement_of_a_routine_has_the_reads_of_a_domain_check(catalog):
    sql = "DO 'BEGIN UPDATE plain SET n = 1::shard_number; END'"
    (part,) = create_workload(catalog, sql).get_profile(sql).routine_statements.values()
    (shards,) = catalog.find_relations("shards")
    assert shards.oid in {read.relation for read in part.reads}
