"""Through a real PgBouncer, beside a user's tables that have the same names as ours."""

from contextlib import ExitStack, contextmanager

import psycopg
import pytest
from click.testing import CliRunner

from tests import psql
from tests.pooler import POOL_SIZE
from tests.scenarios import load_scenario
from writeskew.cli import main
from writeskew.conformance.stress_test import run_stress_test
from writeskew.conformance.temporary_schema import TemporarySchema
from writeskew.conformance.verify import verify_scenario
from writeskew.export.formats import FORMATS
from writeskew.model.guards.catalog import CATALOG
from writeskew.postgres import OperationalError
from writeskew.postgres import connection as driver

SESSION_LOCK = {"guard": [{"step": "advisory_lock", "session": True}, "count", "insert"]}
REQUESTS = [
    *({"scenario": race, "guard": guard} for race in CATALOG for guard in CATALOG[race]),
    {"guard": {"steps": ["insert"], "trigger": ["lock_row", "count"]}, "idempotency_key": "stable"},
]

USERS_TABLES = {
    "customers": "generate_series(1, 100) AS id, 5 AS version",
    "credits": "generate_series(1, 100) AS id, 1 AS customer_id, DATE '2027-01-01' AS month",
    "quotas": "1 AS customer_id, DATE '2027-01-01' AS month, 0 AS used",
    "request_keys": "'theirs' AS key",
    "operations": "1 AS id, 'absent' AS state, 100 AS version",
    "effects": "1 AS operation_id",
}
SHARED_STATE = [
    *(f"TABLE {name}" for name in USERS_TABLES),
    "SELECT pid, objid FROM pg_locks WHERE locktype = 'advisory' ORDER BY pid",
    "SELECT nspname FROM pg_namespace ORDER BY 1",
    "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1",
    "SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace",
    "SELECT name FROM pg_prepared_statements",
    "SELECT tgname FROM pg_trigger",
    # PL/pgSQL's settings are listed, at their defaults, once a process has loaded the language.
    "SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'",
]


@contextmanager
def acquire_all_backends(dsn):
    """Open a transaction on each backend of the pool."""
    with ExitStack() as stack:
        clients = [
            stack.enter_context(psycopg.connect(dsn, application_name="theirs"))
            for _ in range(POOL_SIZE)
        ]
        yield {client.execute("SELECT pg_backend_pid()").fetchone(): client for client in clients}


def fetch_shared_state(dsn):
    with acquire_all_backends(dsn) as clients:
        return {
            (pid, query): client.execute(query).fetchall()
            for pid, client in clients.items()
            for query in SHARED_STATE
        }


@pytest.fixture
def users_pool(database, pgbouncer):
    """Start a transaction pooler whose user has tables, and a session lock on each backend."""
    dsn = pgbouncer(database, "transaction")
    with psycopg.connect(dsn) as user:
        for name, columns in USERS_TABLES.items():
            user.execute(f"CREATE TABLE {name} AS SELECT {columns}")
    with acquire_all_backends(dsn) as clients:
        for client in clients.values():
            client.execute("SELECT pg_advisory_lock(pg_backend_pid())")
    return dsn


@pytest.fixture
def undetected_pooler(monkeypatch):
    """Disable the detection of poolers."""

    def connect(dsn):
        return psycopg.connect(dsn, autocommit=True, prepare_threshold=None)

    monkeypatch.setattr(driver, "connect", connect)


@pytest.mark.parametrize("mode", ["session", "transaction"])
@pytest.mark.parametrize("command", ["race", "verify"])
def test_pooler_is_rejected_with_reason(database, pgbouncer, mode, command):
    result = CliRunner().invoke(main, [command, "--dsn", pgbouncer(database, mode)])
    assert (result.exit_code, result.stdout) == (2, "")
    assert "connection pooler" in result.stderr


def test_undetected_pooler_leaves_shared_state_unchanged(users_pool, undetected_pooler):
    before = fetch_shared_state(users_pool)
    with TemporarySchema(users_pool) as workspace:
        assert (
            run_stress_test(load_scenario({"guard": "recheck"}), workspace, 20)["violations"] == 20
        )
        # No run waits in these, since a wait cannot be seen through a pooler.
        for request in REQUESTS:
            assert verify_scenario(load_scenario({**request, "gap_ms": 600}), workspace)["agrees"]
            alone = load_scenario({**request, "runs": 1, "lock_timeout_ms": 5000})
            assert run_stress_test(alone, workspace, 3)["violations"] == 0
    assert fetch_shared_state(users_pool) == before


def test_session_lock_is_rejected_on_shared_backend(users_pool, undetected_pooler):
    before = fetch_shared_state(users_pool)
    with (
        pytest.raises(OperationalError, match="session lock"),
        TemporarySchema(users_pool) as workspace,
    ):
        verify_scenario(load_scenario(SESSION_LOCK), workspace)
    assert fetch_shared_state(users_pool) == before


def test_script_through_pooler_leaves_shared_state_unchanged(users_pool):
    before = fetch_shared_state(users_pool)
    for request in REQUESTS:  # No two transactions overlap, so one session can run every step.
        script = b"".join(FORMATS["sql"].write(load_scenario({**request, "gap_ms": 600}))).decode()
        assert psql.run_script(users_pool, script).count("ERROR:") == script.count("Expect: ERROR")
    assert fetch_shared_state(users_pool) == before


def test_script_settings_are_transaction_local():
    deadlock = load_scenario({"guard": ["insert", "think", "lock_row"], "gap_ms": 0})
    script = b"".join(FORMATS["sql"].write(deadlock)).decode()
    settings = [line for line in script.splitlines() if line.startswith(("SET", "RESET"))]
    assert {"deadlock_timeout", "application_name"} < {line.split()[2] for line in settings}
    assert all(line.startswith("SET LOCAL ") for line in settings)
