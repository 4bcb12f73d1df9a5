"""Django projects whose real database, of 50 orders, must stay untouched by sandbox tests."""

import shutil
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

EXAMPLE = Path(__file__).parents[2] / "examples/django"
DATA = Path(__file__).with_name("data")
WITHOUT_PYTEST_DJANGO = ("-p", "no:django", "-W", "ignore::pytest.PytestConfigWarning")


@pytest.fixture
def real_settings(database):
    """Provide the Django settings of the real database, and verify its rows afterwards."""
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(
            "CREATE TABLE shop_order (id serial, paid int, views int);"
            "CREATE TABLE shop_refund (id serial, order_id int, amount int);"
            "INSERT INTO shop_order (paid, views) SELECT 7, 0 FROM generate_series(1, 50)"
        )
        parts = conninfo_to_dict(database)
        yield {
            "ENGINE": "django.db.backends.postgresql",
            **{key.upper(): parts[key] for key in ("host", "port", "user")},
            "NAME": parts["dbname"],
        }
        totals = connection.execute("SELECT count(*), sum(paid), sum(views) FROM shop_order")
        assert totals.fetchone() == (50, 350, 0)
        tables = connection.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'")
        assert tables.fetchone() == (2,)


@pytest.fixture
def project(project, real_settings):
    shutil.copytree(EXAMPLE, project.directory, dirs_exist_ok=True)
    write_settings(project, default=real_settings | {"OPTIONS": {"pool": True}})
    return project


def write_settings(project, extra_text="", **databases):
    apps = ["django.contrib.contenttypes", "django.contrib.auth", "shop"]
    text = f"INSTALLED_APPS = {apps}\nDATABASES = {databases}\n{extra_text}"
    project.write_file("settings.py", text)


def copy_tests(project, name):
    shutil.copy(DATA / f"{name}.py", project.directory / "test_races.py")


def test_example_finds_double_refund_and_proves_fix_under_xdist(project):
    project.assert_passes(6, "--numprocesses=2")


def test_every_fixture_order_with_pytest_django(project, list_new_databases):
    copy_tests(project, "fixture_orders")
    project.assert_passes(10)
    assert not list_new_databases()


@pytest.mark.parametrize(
    ("options", "has_legacy_conftest"),
    [((), True), (WITHOUT_PYTEST_DJANGO, True), (WITHOUT_PYTEST_DJANGO, False)],
    ids=["pytest-django-legacy", "plain-legacy", "plain"],
)
def test_no_alias_pool_or_thread_reaches_real_database(
    project, real_settings, options, has_legacy_conftest
):
    project.write_file(
        "services.conf",
        "[real]\nhost={HOST}\nport={PORT}\nuser={USER}\ndbname={NAME}\n".format(**real_settings),
    )
    project.environment["PGSERVICEFILE"] = str(project.directory / "services.conf")
    service_options = {"service": "real", "passfile": "missing", "sslmode": "require"}
    write_settings(
        project,
        default=real_settings | {"OPTIONS": {"pool": {"min_size": 2, "max_size": 2}}},
        same=real_settings | {"CONN_MAX_AGE": None},
        replica=real_settings | {"TEST": {"MIRROR": "default"}},
        service={"ENGINE": real_settings["ENGINE"], "OPTIONS": service_options},
    )
    if has_legacy_conftest:
        shutil.copy(DATA / "legacy_conftest.py", project.directory / "conftest.py")
    copy_tests(project, "open_connections")
    project.assert_passes(5, *options)


def test_routed_database_gets_its_own_tables(project, real_settings):
    project.write_file(
        "routers.py",
        "class Router:\n"
        "    def allow_migrate(self, db, app_label, **hints):\n"
        "        return (app_label == 'shop') == (db == 'default')\n",
    )
    write_settings(
        project,
        "DATABASE_ROUTERS = ['routers.Router']",
        default=real_settings,
        cache={"ENGINE": "django.db.backends.sqlite3", "NAME": "cache.sqlite3"},
        **{"user data": real_settings | {"NAME": "users"}},
    )
    copy_tests(project, "routed_databases")
    project.assert_passes(6)
