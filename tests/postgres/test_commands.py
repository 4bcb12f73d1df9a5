"""writeskew verify and race, mostly on a server that stands for the user's own."""

import json
import secrets
import signal
import socket
import subprocess
import sys
import time

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from writeskew.cli import main
from writeskew.conformance.temporary_schema import TemporarySchema
from writeskew.conformance.verify import verify_scenario
from writeskew.model.engine import ssi
from writeskew.model.scenario import Scenario
from writeskew.postgres import connection as driver

SECRET = "hunter2"
DEADLOCK = ["--guard", '["insert", "think", "lock_row"]', "--gap-ms", "0"]


def invoke_cli(*arguments, stdin=None):
    return CliRunner().invoke(main, arguments, stdin, catch_exceptions=False)


def get_usage_error(*arguments):
    result = invoke_cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert SECRET not in result.stderr
    return result.stderr


@pytest.fixture
def admin(postgres_dsn):
    with psycopg.connect(postgres_dsn, autocommit=True) as connection:
        yield connection


@pytest.fixture
def role(admin):
    """Has CREATE on the database, and nothing else."""
    name = f"user_{secrets.token_hex(4)}"
    admin.execute(f"CREATE ROLE {name} LOGIN; GRANT CREATE ON DATABASE postgres TO {name}")
    yield name
    assert not admin.execute(
        f"SELECT FROM pg_namespace WHERE nspowner = '{name}'::regrole"
    ).rowcount


@pytest.fixture
def dsn(postgres_dsn, role):
    return make_conninfo(postgres_dsn, user=role, password=SECRET)


def test_verify_starts_cluster_by_default():
    result = invoke_cli("verify")
    assert result.exit_code == 0
    assert "agree on all 8 steps" in result.stdout
    assert ["final_credits", "3", "3"] in [line.split() for line in result.stdout.splitlines()]


def test_verify_reads_stdin_and_prints_json(dsn):
    result = invoke_cli("verify", "-", "--json", "--dsn", dsn, stdin='{"guard": "quota_row"}')
    response = json.loads(result.stdout)
    assert (result.exit_code, response["agrees"]) == (0, True)
    assert response["postgres"]["metrics"]["final_credits"] == 2
    assert SECRET not in result.output


def test_model_mismatch_exits_with_1_and_prints_first_difference(dsn, monkeypatch):
    monkeypatch.setattr(ssi, "commit_transaction", ssi.clear_accesses)
    result = invoke_cli("verify", "--guard", "serializable", "--gap-ms", "0", "--dsn", dsn)
    assert result.exit_code == 1
    heading, model, real = result.stdout.splitlines()[:3]
    assert "differ, first at step 10" in heading
    assert "Run 2 commits" in model
    assert "Run 2 is aborted with 40001" in real


def test_different_waiter_order_is_reported(dsn, monkeypatch):
    def verify_with_other_order(*arguments):
        return verify_scenario(*arguments) | {"same_waiter_order": False}

    assert "another order" not in invoke_cli("verify", "--dsn", dsn).stdout
    monkeypatch.setattr("writeskew.cli.verify.verify_scenario", verify_with_other_order)
    assert "another order" in invoke_cli("verify", "--dsn", dsn).stdout


def test_race_writes_progress_to_stderr(dsn):
    result = invoke_cli("race", "--trials", "20", "--json", "--dsn", dsn)
    assert result.exit_code == 0
    assert json.loads(result.stdout)["violations"] == 20
    assert result.stderr.endswith("18 of 20 trials\n20 of 20 trials\n")


def test_race_prints_evidence_and_limitations(dsn):
    output = invoke_cli("race", "--trials", "2", "--guard", "serializable", "--dsn", dsn).stdout
    for expected_text in ("broke in 0 of 2 trials", "backend_pid", "ERROR 40001", "exactly-once"):
        assert expected_text in output


@pytest.mark.parametrize("command", [["verify"], ["race", "--trials", "1"]])
def test_unprivileged_role_can_run_deadlock(dsn, command):
    assert invoke_cli(*command, *DEADLOCK, "--dsn", dsn).exit_code == 0


def test_user_tables_locks_and_settings_have_no_effect(admin, role, dsn):
    admin.execute(f"CREATE SCHEMA own_{role}; CREATE TABLE own_{role}.credits AS SELECT 7 AS id")
    admin.execute(f"ALTER ROLE {role} SET search_path = own_{role}")
    admin.execute(f"ALTER ROLE {role} SET default_transaction_isolation = serializable")
    admin.execute("SELECT pg_advisory_lock(1), pg_advisory_lock(0, 1), pg_advisory_lock(1, 1)")
    assert invoke_cli("verify", "--guard", "advisory_lock", "--dsn", dsn).exit_code == 0
    assert admin.execute(f"SELECT * FROM own_{role}.credits").fetchall() == [(7,)]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", ["verify", "race"])
def test_signal_during_lock_wait_drops_schema(
    admin, role, dsn, command_path, command, signal_number
):
    admin.execute(f"ALTER ROLE {role} SET deadlock_timeout = '1h'")
    blocked = "SELECT FROM pg_stat_activity WHERE usename = %s AND wait_event_type = 'Lock'"
    # A race stays in its first deadlock, and a replay of this many runs has waiters for long.
    size_options = (
        ["--runs", "40", "--limit", "99", "--retries", "30"] if command == "verify" else []
    )
    arguments = [command_path, command, *DEADLOCK, *size_options, "--dsn", dsn]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as process:
        while admin.execute(blocked, [role]).rowcount < 2:
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal_number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal_number
    assert not admin.execute(blocked, [role]).rowcount


def test_schema_is_dropped_after_control_connection_loss(admin, dsn):
    with TemporarySchema(dsn) as workspace:
        verify_scenario(Scenario(), workspace)
        admin.execute("SELECT pg_terminate_backend(%s, 5000)", [workspace.monitor.connection.pid])
    assert admin.execute("SELECT to_regnamespace(%s)", [workspace.schema]).fetchone() == (None,)


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ("ALTER ROLE {} CONNECTION LIMIT 3", "needs 5 connections, one for each run, and the serv"),
        ("ALTER ROLE {} CONNECTION LIMIT 0", "no connection to spare"),
        ("ALTER ROLE {} NOLOGIN", "may not connect"),
        ("REVOKE CREATE ON DATABASE postgres FROM {}", "GRANT CREATE ON DATABASE"),
        ("ALTER ROLE {} SET default_transaction_read_only = on", "read-only"),
    ],
)
def test_unusable_role_is_rejected_with_reason(admin, role, dsn, change, expected_text):
    admin.execute(change.format(role))
    assert expected_text in get_usage_error("verify", "--runs", "5", "--dsn", dsn)


def test_closing_connection_does_not_count_against_limit(admin, role, dsn, monkeypatch):
    admin.execute(f"ALTER ROLE {role} CONNECTION LIMIT 3")
    with psycopg.connect(dsn) as closing_connection:
        monkeypatch.setattr(time, "sleep", lambda _: closing_connection.close())
        assert invoke_cli("verify", "--runs", "2", "--dsn", dsn).exit_code == 0
        assert closing_connection.closed


def test_more_runs_than_connections_are_rejected(dsn):
    assert "needs 5,000 connections" in get_usage_error("race", "--runs", "5000", "--dsn", dsn)


def test_old_server_is_rejected(dsn, monkeypatch):
    monkeypatch.setattr(driver, "MIN_SERVER_VERSION", 99)
    assert "version 99 or newer" in get_usage_error("verify", "--dsn", dsn)


def test_absent_or_unresponsive_server_is_reported(tmp_path):
    assert "nothing listens" in get_usage_error(
        "verify", "--dsn", f"host={tmp_path} password={SECRET}"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        dsn = f"postgresql://me:{SECRET}@{address}/db?connect_timeout=2"
        assert "did not answer in time" in get_usage_error("verify", "--dsn", dsn)


@pytest.mark.parametrize(
    "malformed_dsn",
    [
        "postgresql://me:{secret}%zz@/db?host={host}",
        "postgresql://me:{secret}@[::1/db",
        "postgresql://writeskew@/db&password={secret}?host={host}",
        "host={host} password=my {secret}",
        "host={host} password='{secret}",
        "host={host};password={secret}",
        "host={host} user=me,password={secret}",
        "host={host} port={secret}",
        "host={host} connect_timeout={secret}",
        "host={host} password={secret}\udcff",
        "{secret}",
        "",
    ],
)
def test_malformed_dsn_does_not_leak_password(postgres_dsn, malformed_dsn):
    dsn = malformed_dsn.format(secret=SECRET, host=conninfo_to_dict(postgres_dsn)["host"])
    assert get_usage_error("verify", "--dsn", dsn).startswith(
        ("Error: The DSN is", "Error: Could not conn")
    )


def test_dsn_as_file_argument_is_not_echoed():
    assert "after --dsn" in get_usage_error("verify", f"postgresql://me:{SECRET}@db/db")
    assert "after --dsn" in get_usage_error(
        "race", "--dsn", "host=db", "user=me", f"password={SECRET}"
    )


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["verify", "--guard", "quota"], "quota_row"),
        (["verify", "--runs", "10000"], "Reduce runs, or use --dsn"),
        (["verify", "--pg-bin", "absent"], "There is no initdb"),
        (["verify", "--pg-bin", ".", "--dsn", "x"], "--dsn names another"),
        (["race", "--trials", "0"], "--trials"),
    ],
)
def test_bad_input_exits_with_2(arguments, expected_text):
    assert expected_text in get_usage_error(*arguments)


def test_missing_psycopg_allows_help_and_names_package():
    script = "import sys; sys.modules['psycopg'] = None; from writeskew.cli import main; main()"

    def run_without_psycopg(argument):
        command = [sys.executable, "-c", script, argument]
        return subprocess.run(command, capture_output=True, text=True)

    assert "verify" in run_without_psycopg("--help").stdout
    result = run_without_psycopg("verify")
    assert result.returncode == 2
    assert "pip install 'psycopg[binary]'" in result.stderr


@pytest.mark.parametrize("command", [("verify",), ("race", "--trials", "1")])
def test_saved_response_is_valid_input(postgres_dsn, command):
    saved = invoke_cli(*command, "--dsn", postgres_dsn, "--guard", "quota_row", "--json").stdout
    response = json.loads(invoke_cli("simulate", "-", "--json", stdin=saved).stdout)
    assert response["inputs"] == Scenario(guard="quota_row").to_json()


def test_seed_row_limit_applies_to_verify_and_export(postgres_dsn):
    arguments = ("--customers", "2", "--existing-credits", "600000")
    message = get_usage_error("verify", "--dsn", postgres_dsn, *arguments)
    assert "at most 1,000,000 credits" in message
    assert get_usage_error("export", "--format", "sql", *arguments) == message
