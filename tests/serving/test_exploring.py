"""The resource limits, the isolation and the cleanup of a real `writeskew serve --explore`."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from json import dumps
from pathlib import Path

import psycopg
import pytest
import requests

from bench.stack import Replica, wait_until
from tests.api.test_schemathesis import assert_schemathesis_passes

INFINITE_LOOP = "DO $$ BEGIN LOOP END LOOP; END $$;"
LOOPING_BACKEND_TITLE = "[local] DO"
"""The process title of a backend that runs INFINITE_LOOP."""
DISABLE_TIMEOUT = "SET statement_timeout = 0;\n"


def create_body(session="SELECT 1;", setup="", options=""):
    return {"race": f"-- @setup\n{setup}\n-- @session only {options}\n{session}\n"}


@pytest.fixture(scope="module")
def service():
    """Yield a service with a long time limit, so that load cannot trigger that limit first."""
    limits = {"explore_seconds": 120, "explore_memory_mb": 128, "explore_disk_mb": 96}
    replica = Replica(1, explore=True, explore_at_once=1, cors_origins="*", **limits)
    replica.environ["API_SECRET"] = "hunter2"
    with replica:
        yield replica


def post_exploration(service, body, **options):
    response = requests.post(f"{service.url}/explore", json=body, **options)
    assert not list_leaked_resources(service)
    return response


def get_rejection_detail(service, body):
    response = post_exploration(service, body)
    assert response.status_code == 422, response.text[:1000]
    return response.json()["detail"]


def list_processes(service):
    """Return the command line of each process of the explorations of `service`, by pid."""
    commands = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (process / "cmdline").read_text()
            paths = f"{(process / 'cwd').readlink()}\0{(process / 'environ').read_text()}"
            if str(service.directory) in paths and "\0serve\0" not in command:
                commands[int(process.name)] = command
    return commands


def list_leaked_resources(service):
    return [*list_processes(service).values(), *service.directory.glob("writeskew-*/data")]


def find_supervisor_and_worker(service):
    """Return the pids of the supervisor and of the worker that it has forked."""
    pids = [pid for pid, command in list_processes(service).items() if "supervisor" in command]
    return sorted(pids, key=lambda pid: os.getsid(pid) != pid)


@contextmanager
def start_infinite_exploration(service):
    """Yield the HTTP connection of an exploration, once its infinite loop runs."""
    with closing(HTTPConnection(service.address)) as connection:
        body = dumps(create_body(setup=INFINITE_LOOP))
        connection.request("POST", "/explore", body, {"Content-Type": "application/json"})
        wait_until(lambda: LOOPING_BACKEND_TITLE in str(list_processes(service)), "the query")
        yield connection
    wait_until(lambda: not list_leaked_resources(service), "the cleanup")


def test_infinite_setup_is_stopped_at_the_deadline_despite_its_own_timeout():
    with Replica(explore=True, explore_seconds=3) as service:
        assert "more than 3 s" in get_rejection_detail(
            service, create_body(setup=DISABLE_TIMEOUT + INFINITE_LOOP)
        )


def test_infinite_step_is_inconclusive_and_is_named():
    with Replica(explore=True, explore_seconds=10) as service:
        result = post_exploration(service, create_body(DISABLE_TIMEOUT + INFINITE_LOOP)).json()
    assert (result["verdict"], result["stop_reason"]) == ("inconclusive", "step_timeout")
    assert "line 5" in result["summary"]


@pytest.mark.parametrize(
    "body",
    [
        create_body("SELECT repeat('x', 1000), generate_series(1, 100000000);"),
        create_body("SELECT length(repeat('x', 900000000));"),
        create_body("SELECT 1;\n-- @finally\nSELECT length(repeat('x', 900000000)) > 0;"),
        create_body(
            "SELECT set_config('my.notes', repeat('x', 12000000), false) IS NULL, pg_sleep(0.5);",
            options="copies=8",
        ),
    ],
    ids=["a huge result", "a huge value", "in a rule", "many sessions together"],
)
def test_memory_is_limited_and_the_http_worker_does_not_grow(service, body):
    service.reset_peak_memory()
    peak_before_mb = service.get_peak_memory_mb()
    assert "more than 128 MB of memory" in get_rejection_detail(service, body)
    assert service.get_peak_memory_mb() < peak_before_mb + 10


@pytest.mark.parametrize(
    "body",
    [
        create_body(
            setup="CREATE TABLE t AS SELECT repeat('x', 1000), generate_series(1, 100000000);"
        ),
        create_body("SELECT count(*) FROM generate_series(1, 10000000000);"),
    ],
    ids=["a table", "temporary files"],
)
def test_disk_is_limited(service, body):
    assert "more than 96 MB of disk" in get_rejection_detail(service, body)


def test_response_size_is_limited(service):
    body = create_body("SELECT repeat('x', 3000000);\nSELECT 1 / 0;")
    assert "more than 2 MB for its answer" in get_rejection_detail(service, body)


def test_verdict_is_kept_when_the_search_for_fixes_exceeds_a_limit(service):
    """Use a set-up that is small only in its first run, since each search runs it again."""
    setup = """
        SELECT current_setting('work_mem') = '5MB' AS is_again \\gset
        \\if :is_again
            SELECT repeat('x', 1000), generate_series(1, 100000000);
        \\endif
        \\set set_for_later 'ALTER ROLE CURRENT_USER SET work_mem = 5120'
        :set_for_later;
        CREATE TABLE t (n integer PRIMARY KEY);"""
    body = create_body("INSERT INTO t SELECT count(*) FROM t;", setup, "copies=2") | {
        "suggest": True
    }
    result = post_exploration(service, body).json()
    assert (result["verdict"], result["fixes"]) == ("fails", [])
    assert "within the service's limits" in result["fixes_note"]


@pytest.mark.parametrize(
    ("statement", "expected_text"),
    [
        ("\\i {file}", "No file can be included"),
        ("\\! touch {file}", "cannot use \\!"),
        ("COPY t TO '{file}';", "outside the temporary database"),
        ("COPY t TO PROGRAM 'touch {file}';", "outside the temporary database"),
        # These pass the explorer's own check, and are refused by the server.
        ("DO $$ BEGIN EXECUTE format('%s t TO %L', 'COPY', '{file}'); END $$;", "42501"),
        ("DO $$ BEGIN EXECUTE format('COPY t TO %s %L', 'PROGRAM', 'true'); END $$;", "42501"),
        ("COPY t FROM '{file}';", "42501"),
        ("SELECT pg_read_file('{file}');", "42501"),
        ("SELECT lo_import('{file}');", "42501"),
        ("CREATE EXTENSION dblink;", "42501"),
        ("CREATE EXTENSION postgres_fdw;", "42501"),
        ("CREATE EXTENSION file_fdw;", "42501"),
        ("SET temp_file_limit = -1;", "42501"),
        ("SET ROLE writeskew;", "42501"),
    ],
)
def test_files_programs_connections_and_privileges_are_denied(service, statement, expected_text):
    file = service.directory / "rows.csv"
    setup = "CREATE TABLE t (n integer);\n" + statement.format(file=file)
    assert expected_text in get_rejection_detail(service, create_body(setup=setup))
    assert not file.exists()


def test_user_code_runs_unprivileged_even_during_restore(service):
    setup = """
        CREATE EXTENSION btree_gist;
        CREATE FUNCTION is_plain() RETURNS boolean LANGUAGE sql AS $$
            SELECT NOT (rolsuper OR rolcreaterole OR rolreplication OR rolbypassrls)
            FROM pg_roles WHERE rolname = session_user $$;
        CREATE TABLE t (n integer CHECK (is_plain()));
        INSERT INTO t VALUES (1);"""
    session = "UPDATE t SET n = n + 1;\n-- @invariant\nSELECT is_plain();"
    result = post_exploration(service, create_body(session, setup, "copies=2")).json()
    assert result["verdict"] == "safe"
    assert result["orders"] > 1


def test_each_request_gets_a_new_cluster(service):
    body = create_body("SELECT 1;\n-- @observe\nSELECT pg_postmaster_start_time();")
    first, second = (post_exploration(service, body).json()["observed"] for _ in range(2))
    assert first != second


def test_exploration_has_rlimits_and_no_secret_port_or_superuser(service):
    with start_infinite_exploration(service):
        for pid, command in list_processes(service).items():
            with suppress(FileNotFoundError):
                assert "hunter2" not in Path(f"/proc/{pid}/environ").read_text()
            if LOOPING_BACKEND_TITLE in command:
                limits = Path(f"/proc/{pid}/limits").read_text().splitlines()
        unlimited = " ".join(line for line in limits if "unlimited" in line)
        assert not any(f"Max {kind}" in unlimited for kind in ("cpu", "data", "file size", "proc"))
        (data,) = service.directory.glob("writeskew-*/data")
        with psycopg.connect(host=str(data.parent), user="guest", dbname="postgres") as session:
            assert session.execute("SHOW listen_addresses").fetchone() == ("",)
        with pytest.raises(psycopg.OperationalError, match="not permitted to log in"):
            psycopg.connect(host=str(data.parent), user="writeskew", dbname="postgres")


@pytest.mark.parametrize("threads", [1, 2])
def test_excess_explorations_get_429_while_simulations_continue(threads):
    settings = {"explore": True, "explore_at_once": 1, "explore_seconds": 120, "threads": threads}
    with Replica(1, **settings) as service:
        with start_infinite_exploration(service), ThreadPoolExecutor() as pool:
            address = f"{service.url}/explore"
            for response in pool.map(
                lambda _: requests.post(address, json=create_body()), range(6)
            ):
                assert (response.status_code, response.headers["Retry-After"]) == (429, "2")
            assert requests.post(f"{service.url}/simulate", json={}).ok
            assert find_supervisor_and_worker(service)
        wait_until(lambda: requests.post(address, json=create_body()).ok, "a free slot")


def test_exploration_ends_when_the_client_disconnects(service):
    with start_infinite_exploration(service) as connection:
        connection.close()
        wait_until(lambda: not list_leaked_resources(service), "the cleanup")


@pytest.mark.parametrize("killed_process", ["http_worker", "supervisor", "worker"])
def test_nothing_leaks_when_a_process_is_killed(service, killed_process):
    with start_infinite_exploration(service) as connection:
        supervisor_pid, worker_pid = find_supervisor_and_worker(service)
        status = Path(f"/proc/{supervisor_pid}/stat").read_text()
        http_worker_pid = int(status.rpartition(")")[2].split()[1])
        assert http_worker_pid in service.get_worker_pids()
        os.kill(
            {"http_worker": http_worker_pid, "supervisor": supervisor_pid, "worker": worker_pid}[
                killed_process
            ],
            signal.SIGKILL,
        )
        if killed_process != "http_worker":
            assert connection.getresponse().status == 503
        wait_until(lambda: not list_leaked_resources(service), "the cleanup")
    assert post_exploration(service, create_body()).ok


def test_cross_origin_request_is_rejected_although_cors_allows_all(service):
    foreign_origin = {"Origin": "https://other.example"}
    assert post_exploration(service, create_body(), headers=foreign_origin).status_code == 403
    assert requests.post(f"{service.url}/simulate", json={}, headers=foreign_origin).ok


@pytest.mark.parametrize(
    ("variable", "reason"), [("WRITESKEW_PG_BIN", "no initdb"), ("PYTHONPATH", "postgres extra")]
)
def test_service_does_not_start_without_its_dependencies(command_path, tmp_path, variable, reason):
    (tmp_path / "psycopg.py").write_text("raise ImportError('No psycopg')")
    environ = os.environ | {variable: str(tmp_path)}
    command = [command_path, "serve", "--explore"]
    process_result = subprocess.run(
        command, env=environ, capture_output=True, text=True, timeout=60
    )
    assert process_result.returncode == 2
    assert reason in process_result.stderr


def test_schemathesis_passes_while_exploring_is_enabled(service, tmp_path):
    """Send only a few requests, since each valid one starts a cluster."""
    options = ("--include-path=/explore", "--phases=examples,fuzzing", "--max-examples=5")
    assert_schemathesis_passes(service.url, tmp_path, *options)
