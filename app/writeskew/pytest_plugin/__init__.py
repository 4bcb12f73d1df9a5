"""The pytest plugin: its options, hooks and fixtures.

Every pytest run imports this module, so the rest of writeskew is imported only inside functions.
A `lazy import` would not do, because pytest reads every attribute of a plugin.
"""

import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from writeskew.explore.application.sandbox import Sandbox
    from writeskew.pytest_plugin.shared_server import SharedServer

_DSN_VARIABLE = "WRITESKEW_DSN"
_RACE_FILES_OPTION = "writeskew_race_files"
_TEMPORARY_CLUSTER_DSN = pytest.StashKey[str]()
_SANDBOX_FIXTURE = "_writeskew_sandbox"
_PYTEST_DJANGO_DATABASE_FIXTURE = "_django_db_helper"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("writeskew")
    group.addoption(
        "--writeskew-dsn",
        default=os.environ.get(_DSN_VARIABLE),
        help=f"A server for the sandboxes' temporary databases. Default: ${_DSN_VARIABLE}, or else "
        "a temporary cluster.",
    )
    description = "Collect each *.race.sql file as a test."
    group.addoption("--writeskew-race-files", action="store_true", help=description)
    parser.addini(_RACE_FILES_OPTION, description, type="bool", default=False)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_enabled = parent.config.getoption(_RACE_FILES_OPTION) or parent.config.getini(
        _RACE_FILES_OPTION
    )
    if not (is_enabled and file_path.name.lower().endswith(".race.sql")):
        return None
    from writeskew.pytest_plugin.race_files import RaceFileCollector

    return RaceFileCollector.from_parent(parent, path=file_path)


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Disable pytest-django's database handling for each test that has a sandbox.

    `db`, `transactional_db` and the `django_db` mark all request one fixture, which creates a
    database on the real server and wraps the test in a transaction. Direct parametrization
    overrides it for this test only.
    """
    if _SANDBOX_FIXTURE in metafunc.fixturenames and _is_django_configured():
        if _PYTEST_DJANGO_DATABASE_FIXTURE not in metafunc.fixturenames:
            metafunc.fixturenames.append(_PYTEST_DJANGO_DATABASE_FIXTURE)
        metafunc.parametrize(_PYTEST_DJANGO_DATABASE_FIXTURE, [None], ids=[pytest.HIDDEN_PARAM])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Report a server error without its traceback, whose frames hold the parts of the DSN."""
    report = yield
    if report.failed and call.excinfo and "writeskew.postgres" in sys.modules:
        from writeskew.pytest_plugin.error_report import format_server_error

        report.longrepr = format_server_error(call.excinfo.value) or report.longrepr
    return report


@pytest.fixture(scope="session")
def writeskew_dsn(pytestconfig: pytest.Config) -> Iterator[str]:
    """Provide the server that all sandboxes share. Each xdist worker starts its own cluster."""
    from writeskew.postgres import Secret
    from writeskew.postgres.cluster import start_cluster

    if (dsn := pytestconfig.getoption("writeskew_dsn")) is not None:
        dsn = Secret(dsn)
        yield dsn
        return
    with start_cluster() as dsn:
        pytestconfig.stash[_TEMPORARY_CLUSTER_DSN] = dsn
        yield dsn


@pytest.fixture(scope="session")
def writeskew_migrate() -> Callable[[str], object] | None:
    """Provide the function that fills the template database, given its URL.

    It runs once, and every sandbox starts as a copy. The default runs Django's migrations if
    Django is configured.
    """
    if not _is_django_configured():
        return None
    from writeskew.pytest_plugin.django_migrations import migrate_databases

    return migrate_databases


@pytest.fixture
def sandbox(_writeskew_sandbox: Sandbox) -> Sandbox:
    """Provide a temporary database at `sandbox.url`, in which `sandbox.explore` races callables."""
    return _writeskew_sandbox


@pytest.fixture(autouse=True)
def _writeskew_redirect_first(request: pytest.FixtureRequest) -> None:
    """Redirect Django before any of the project's function-scoped fixtures can send a query."""
    if _SANDBOX_FIXTURE in request.fixturenames and _is_django_configured():
        request.getfixturevalue(_SANDBOX_FIXTURE)


@pytest.fixture(scope="session")
def _writeskew_server(writeskew_dsn: str, pytestconfig: pytest.Config) -> Iterator[SharedServer]:
    from writeskew.postgres import Secret
    from writeskew.pytest_plugin.shared_server import SharedServer

    writeskew_dsn = Secret(writeskew_dsn)
    is_temporary_cluster = writeskew_dsn == pytestconfig.stash.get(_TEMPORARY_CLUSTER_DSN, None)
    with SharedServer(writeskew_dsn, is_temporary_cluster) as server:
        yield server


@pytest.fixture
def _writeskew_sandbox(
    _writeskew_server: SharedServer,
    writeskew_migrate: Callable[[str], object] | None,
    request: pytest.FixtureRequest,
) -> Iterator[Sandbox]:
    """Open the sandbox under a name that projects do not override."""
    uses_django = _is_django_configured()
    try:
        blocker = request.getfixturevalue("django_db_blocker") if uses_django else None
    except pytest.FixtureLookupError:  # pytest-django is absent or disabled.
        blocker = None
    with (
        blocker.unblock() if blocker else nullcontext(),
        _writeskew_server.open_sandbox(writeskew_migrate, uses_django) as opened,
    ):
        yield opened


def _is_django_configured() -> bool:
    if "django" not in sys.modules:
        return False
    from django.conf import ENVIRONMENT_VARIABLE, settings

    return bool(settings.configured or os.environ.get(ENVIRONMENT_VARIABLE))
