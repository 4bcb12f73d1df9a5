import secrets
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from hypothesis import settings
from psycopg.conninfo import make_conninfo
lazy from playwright.sync_api import sync_playwright  # Slow to import, and rarely needed.

from bench.stack import Replica
from tests.pooler import start_pgbouncer
from writeskew.postgres.cluster import open_cluster
from writeskew.service.api import create_app

CHROMIUM_COMMANDS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
"""In order of preference. The headless shell has no browser UI to start and to draw."""
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--in-process-gpu",
    "--enable-features=NetworkServiceInProcess2",
    "--renderer-process-limit=1",
]
"""Without these, Chromium emulates a GPU, and runs each service and page in its own process."""

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Under nohup, subprocesses would inherit an ignored SIGHUP, which some tests send them.
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="session")
def client():
    """Return Flask's test client. The service is stateless, so all tests share one."""
    return create_app().test_client()


@pytest.fixture(scope="session")
def command_path():
    return str(Path(sys.executable).with_name("writeskew"))


@pytest.fixture(scope="session")
def shared_replica():
    """Yield a real `writeskew serve` on a free loopback port."""
    with Replica() as replica:
        yield replica


@pytest.fixture(scope="session")
def service_url(shared_replica):
    return shared_replica.url


@pytest.fixture(scope="session")
def browser():
    """Yield the system's Chromium, driven by Playwright."""
    path = next(filter(None, map(shutil.which, CHROMIUM_COMMANDS)), None)
    assert path, "Chromium is not on PATH: run `make dev`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="session")
def postgres_dsn():
    """Yield a superuser's DSN for a temporary cluster."""
    with open_cluster() as dsn:
        yield dsn


@pytest.fixture
def database(postgres_dsn):
    """Yield the DSN of a new, empty database."""
    name = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(postgres_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield make_conninfo(postgres_dsn, dbname=name)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def pgbouncer():
    """Yield a function that starts PgBouncer for a DSN and a pool mode, and returns its DSN."""
    with ExitStack() as stack:
        yield lambda dsn, mode: stack.enter_context(start_pgbouncer(dsn, mode))
