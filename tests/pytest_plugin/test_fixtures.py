"""The plugin's fixtures and the SQLAlchemy example, as a user's own pytest runs them."""

import re
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
PASSWORD = "s3cr3t-Zq9"


def wait_until(predicate, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s"
        time.sleep(0.05)


def test_sqlalchemy_example_passes(project):
    shutil.copytree(EXAMPLES / "sqlalchemy", project.directory, dirs_exist_ok=True)
    project.assert_passes(2)


def test_removed_lock_fails_with_counterexample_under_xdist(project):
    shutil.copytree(EXAMPLES / "sqlalchemy", project.directory, dirs_exist_ok=True)
    shop = project.directory / "shop.py"
    shop.write_text(re.sub(r", with_for_update=\w+", "", shop.read_text()))
    project.environment.clear()
    output = project.run_pytest("--numprocesses=2")
    for expected in ("1 failed, 1 passed", "INSERT INTO refunds", "shop.py:"):
        assert expected in output, output


def test_pg_variables_are_hidden_only_while_sandbox_is_open(project):
    project.environment = {"PGSERVICE": "production"}
    project.write_file(
        "test_both.py",
        "import os, psycopg\n"
        "def test_race(sandbox):\n"
        "    psycopg.connect(sandbox.url).close()\n"
        "def test_other():\n"
        "    assert os.environ['PGSERVICE'] == 'production'\n",
    )
    project.assert_passes(2)


def test_plugin_imports_nothing_until_used(project):
    project.write_file(
        "test_imports.py",
        "import sys\n"
        "def test_imports():\n"
        "    prefixes = ('writeskew', 'psycopg', 'django')\n"
        "    imported = {name for name in sys.modules if name.startswith(prefixes)}\n"
        "    assert imported == {'writeskew', 'writeskew.pytest_plugin'}\n",
    )
    project.assert_passes(1)


def test_migration_runs_once_and_each_test_gets_a_copy(project, list_new_databases):
    project.write_file(
        "test_template.py",
        """
import psycopg, pytest

leaked_connections = []

@pytest.fixture(scope="session")
def writeskew_migrate():
    def migrate(url):
        leaked_connections.append(psycopg.connect(url, autocommit=True))
        leaked_connections[-1].execute("CREATE TABLE counters AS SELECT 0 AS value")
        name = url.rpartition('/')[2]
        leaked_connections[-1].execute(
            f"ALTER DATABASE {name} SET default_transaction_isolation = serializable"
        )
    return migrate

@pytest.mark.parametrize("index", range(3))
def test_copy(sandbox, index):
    with psycopg.connect(sandbox.url) as connection:
        cursor = connection.execute("UPDATE counters SET value = value + 1 RETURNING value")
        assert cursor.fetchall() == [(1,)]
        assert connection.execute("SHOW transaction_isolation").fetchone() == ("serializable",)
    assert len(leaked_connections) == 1
""",
    )
    project.assert_passes(3)
    assert not list_new_databases()


@pytest.mark.parametrize("failure", ["closed port", "migration", "assertion"])
def test_password_is_never_reported(project, postgres_dsn, failure):
    project.write_file(
        "test_failure.py",
        f"""
import pytest

@pytest.fixture(scope="session")
def writeskew_migrate():
    return lambda url: 1 / {int(failure != "migration")}

def test_failure(sandbox, writeskew_dsn):
    assert False
""",
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        closed_dsn = f"host=127.0.0.1 port={closed.getsockname()[1]}"
        dsn = closed_dsn if failure == "closed port" else postgres_dsn
        project.environment["WRITESKEW_DSN"] = f"{dsn} password={PASSWORD}"
        output = project.run_pytest(
            "--tb=long", "--showlocals", "--full-trace", "-vv", "--junitxml=report.xml"
        )
    expected_error = {
        "closed port": "OperationalError",
        "migration": "ZeroDivisionError",
        "assertion": "assert False",
    }[failure]
    for report in (output, (project.directory / "report.xml").read_text()):
        assert expected_error in report
        assert PASSWORD not in report


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_databases_are_dropped_after_signal(project, list_new_databases, signal_number):
    project.write_file(
        "test_signal.py",
        """
import pathlib, time, psycopg, pytest

@pytest.fixture(scope="session")
def writeskew_migrate():
    return lambda url: None

def test_signal(sandbox):
    def sleep_in_session():
        with psycopg.connect(sandbox.url) as connection:
            connection.execute("SELECT 1")
            pathlib.Path("started").touch()
            while True:
                time.sleep(0.01)
    sandbox.explore(sleep_in_session, step_seconds=100, max_seconds=100)
""",
    )
    with project.start_pytest() as process:
        wait_until((project.directory / "started").exists)
        assert len(list_new_databases()) >= 2
        process.send_signal(signal_number)
        process.communicate(timeout=60)
    wait_until(lambda: not list_new_databases())
