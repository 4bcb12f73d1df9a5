import signal
import subprocess
import sys
from contextlib import closing

import pytest

from tests.postgres.polling import wait_until
from writeskew.postgres import OperationalError
from writeskew.postgres.cluster import open_cluster
from writeskew.postgres.connection import Connection
from writeskew.postgres.temporary_database import TemporaryDatabase

OWNER_PROGRAM = """
import sys
from writeskew.postgres.temporary_database import TemporaryDatabase
with TemporaryDatabase(sys.argv[1]) as database:
    database.save_snapshot()
    database.connect().send("SELECT pg_sleep(600)")
    print(database.name, flush=True)
    input()
"""


def list_databases(dsn, prefix):
    with closing(Connection(dsn)) as connection:
        return connection.run(f"SELECT datname FROM pg_database WHERE datname ^@ '{prefix}'")


@pytest.mark.all_versions
@pytest.mark.parametrize(
    ("locale", "expected"),
    [(None, ("é", "a ä B z")), ("C", ("É", "B a z ä")), ("sv_SE.UTF-8", ("é", "a B z ä"))],
)
def test_locale_decides_case_folding_and_order(createdb_dsn, locale, expected):
    query = "SELECT lower('É'), string_agg(s, ' ' ORDER BY s) FROM unnest('{z,ä,B,a}'::text[]) s"
    with TemporaryDatabase(createdb_dsn, locale=locale) as database:
        assert database.connect().run(query) == (expected,)


@pytest.mark.parametrize("locale", ["english", "C' IS_TEMPLATE 'true"])
def test_invalid_locale_is_refused(postgres_dsn, locale):
    with pytest.raises(OperationalError, match=r"locale|LC_COLLATE"):
        TemporaryDatabase(postgres_dsn, locale=locale).__enter__()


def test_template_is_copied(createdb_dsn):
    with TemporaryDatabase(createdb_dsn) as template:
        connection = template.connect()
        connection.run("CREATE TABLE t AS SELECT 7")
        template.disconnect(connection)
        with TemporaryDatabase(createdb_dsn, template=template.name) as copy:
            assert copy.connect().run("TABLE t") == (("7",),)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_database_is_dropped_after_its_owner_is_killed(createdb_dsn, signal_number):
    command = [sys.executable, "-c", OWNER_PROGRAM, createdb_dsn]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        name = owner.stdout.readline().decode().strip()
        assert len(list_databases(createdb_dsn, name)) == 2
        owner.send_signal(signal_number)
        assert owner.wait() == -signal_number
    wait_until(lambda: not list_databases(createdb_dsn, name))


@pytest.mark.all_versions
def test_database_is_dropped_despite_an_autovacuum_worker():
    settings = {
        "autovacuum": "on",
        "autovacuum_naptime": 1,
        "autovacuum_vacuum_cost_delay": 100,
        "autovacuum_vacuum_cost_limit": 1,
    }
    with open_cluster(5, settings=settings) as dsn, closing(Connection(dsn)) as admin:
        admin.run("CREATE ROLE creator LOGIN CREATEDB")
        with TemporaryDatabase(f"{dsn} user=creator") as database:
            database.connect().run(
                "CREATE TABLE t AS SELECT generate_series(1, 100000);"
                "SELECT pg_stat_force_next_flush()"
            )
            workers = f"""SELECT FROM pg_stat_activity
                WHERE datname = '{database.name}' AND query LIKE 'autovacuum:%'"""
            wait_until(lambda: admin.run(workers))
        assert not list_databases(dsn, database.name)


def test_role_named_writeskew_does_not_create_tables_in_that_schema(postgres_dsn):
    with TemporaryDatabase(postgres_dsn) as database:
        rows = database.connect().run("CREATE SCHEMA writeskew; SELECT user, current_schema")
        assert rows == (("writeskew", "public"),)
