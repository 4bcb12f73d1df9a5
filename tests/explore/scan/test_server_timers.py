"""A timer in the server's process is part of its request if it sends a statement, however late."""

import math
import shutil
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import psycopg
import pytest

from writeskew import Sandbox
from writeskew.explore.application.observations import InvalidSearchError
from writeskew.explore.application.server_timers import ServerTimer, ServerTimers, TimerKind

NODE_PACKAGE = Path(__file__).parents[3] / "examples/node/package.json"
UVICORN = "-m uvicorn timer_server:handle_request --port $PORT --lifespan off --loop"
COMMANDS = {
    "node": "node timer_server.mjs",
    "asyncio": f"python {UVICORN} asyncio",
    "uvloop": f"python {UVICORN} uvloop",
    "gunicorn": "python -m gunicorn timer_server:handle_request --bind 127.0.0.1:$PORT "
    "--worker-class asgi --asgi-loop asyncio --asgi-lifespan off",
}
# These set timers from their own callbacks, with none of the application's code on the stack.
LIBRARY_SOURCES = {
    "node_modules/timer_library.mjs": """
export const scheduleJob = (job) => setImmediate(() => setTimeout(function heartbeat() {
  job();
}, 600_000));
export const cleanUpLater = (job) => setTimeout(function cleanUp() {
  job();
}, 60_000);
export const repeatJob = (job) => setTimeout(() => {
  job();
  repeatJob(job);
}, 60_000);
""",
    "site-packages/timer_library.py": """
import asyncio

def schedule_job(job):
    loop = asyncio.get_running_loop()
    loop.call_soon(lambda: loop.call_later(600, job))
""",
}


@pytest.fixture(scope="module")
def node_modules(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node")
    shutil.copy(NODE_PACKAGE, directory)
    subprocess.run(["npm", "install", "--prefer-offline", "--no-audit"], cwd=directory, check=True)
    return directory / "node_modules"


def scan_operation(scan, command, path, options, exit_code):
    """Return the result of one request that races with itself."""
    for server in Path(__file__).parent.glob("timer_server.*"):
        shutil.copy(server, scan.directory)
    for name, source in LIBRARY_SOURCES.items():
        (scan.directory / name).parent.mkdir(exist_ok=True)
        (scan.directory / name).write_text(source)
    (scan.directory / "schema.sql").write_text(
        "CREATE TABLE requests (); CREATE TABLE late_writes ();"
    )
    (scan.directory / "scan.toml").write_text(
        f"""{options}
        app = {{ setup = "schema.sql", command = "{command}" }}
        operation = [{{ name = "request", method = "POST", path = "{path}" }}]"""
    )
    (result,) = scan.run_json(exit_code=exit_code).values()
    return result


@pytest.mark.parametrize(
    ("server", "path", "write_count"),
    [
        ("node", "/all", 2),
        ("node", "/background", 3),
        ("gunicorn", "/all", 3),
        ("asyncio", "/background", 2),
        ("uvloop", "/all", 3),
    ],
)
def test_every_timer_that_writes_is_part_of_its_request(scan, request, server, path, write_count):
    if server == "node":
        shutil.copytree(request.getfixturevalue("node_modules"), scan.directory / "node_modules")
    (scan.directory / "sitecustomize.py").write_text("open('customized', 'w').close()")
    options = f"""
        settle_seconds = 0.1
        max_seconds = 200
        finally = 'SELECT count(*) = {2 * write_count} FROM late_writes'"""
    command = f"PYTHONPATH=$PYTHONPATH:. {COMMANDS[server]}"
    result = scan_operation(scan, command, path, options, 0)
    assert result["verdict"] == "safe"
    assert not (scan.directory / "daily_job_output").exists()
    daily_job_site = "timer_server.mjs:" if server == "node" else "threading.Timer"
    assert sum(daily_job_site in each for each in result["assumptions"]) == 1
    assert (scan.directory / "customized").exists() == (server != "node")


@pytest.mark.exhaustive
def test_late_statement_of_a_server_without_a_probe_is_no_proof(scan):
    command = f"DELAY_SECONDS=3.5 python -E {UVICORN} asyncio"
    options = 'step_seconds = 4\nfinally = "SELECT count(*) = 0 FROM late_writes"'
    result = scan_operation(scan, command, "/one", options, 2)
    assert (result["verdict"], result["stop_reason"]) == ("inconclusive", "concurrent_requests")


class SingleTimerProbes:
    """A server whose one timer of an hour runs `callback` in a thread, while `is_pending`."""

    def __init__(self, callback):
        self.is_pending = False
        self._callback = callback

    def exchange_timers(self, fired, _clock_offsets):
        if fired:
            self.is_pending = False
            threading.Thread(target=self._callback).start()
        return [
            ServerTimer((self, 1), "site", False, TimerKind.WORK, 3600, 0, 3600)
        ] * self.is_pending


def test_statement_of_a_timer_may_see_the_database_clock_at_its_due_time(postgres_dsn):
    with Sandbox(postgres_dsn) as sandbox, psycopg.connect(sandbox.url, autocommit=True) as client:
        client.execute("CREATE TABLE holds (expires_at timestamptz, is_expired bool)")
        expire_holds = "UPDATE holds SET is_expired = true WHERE expires_at <= now()"
        probes = SingleTimerProbes(lambda: client.execute(expire_holds))
        sandbox.state.server_timers.connect(probes, 10)
        expiry_time = int(time.time()) + 3600

        def create_hold():
            client.execute("INSERT INTO holds VALUES (to_timestamp(%s), false)", [expiry_time])
            probes.is_pending = True

        result = sandbox.explore(create_hold, finally_="SELECT NOT is_expired FROM holds")
    assert result.verdict == "unsafe", result


class PeriodicTimerProbes:
    """A server with one interval timer. Each firing writes one of `queued_count` items."""

    queued_count = 0
    has_sent = False

    def exchange_timers(self, fired, _clock_offsets):
        if fired:
            self.has_sent = self.queued_count > 0
            self.queued_count -= self.has_sent
        return [ServerTimer((self, 1), "site", False, TimerKind.WORK, 60, 0, 60)]


@pytest.mark.parametrize(("queued_count", "expected_write_count"), [(3, 3), (math.inf, 1)])
def test_timer_of_an_earlier_execution_drains_a_finite_queue(queued_count, expected_write_count):
    probes, timers = PeriodicTimerProbes(), ServerTimers()
    timers.connect(probes, 10)

    def run_session():
        timers.switch_session(0)
        probes.queued_count = queued_count
        firings, silent_sites, write_count = Counter(), set(), 0
        while site := timers.fire_session_timer(firings, silent_sites):
            silent_sites = set() if probes.has_sent else {*silent_sites, site}
            write_count += probes.has_sent
        timers.fire_remaining_timers(lambda _: probes.has_sent)
        return write_count

    def search_until_stable():
        write_count = run_session()
        try:
            timers.check_sites()
        except InvalidSearchError:
            return search_until_stable()
        return write_count

    assert search_until_stable() == expected_write_count


def test_flush_that_is_under_way_ends_before_the_remaining_timers_are_listed():
    probes, timers = SingleTimerProbes(tuple), ServerTimers()
    timers.connect(probes, 10)
    timers.switch_session(0)
    probes.is_pending = True
    assert timers.fire_session_timer(Counter(), set())
    served_sites = []

    def serve_statements(site):
        probes.is_pending = not served_sites  # The end of the flush sets its next timer.
        served_sites.append(site)

    timers.fire_remaining_timers(serve_statements)
    assert served_sites[-1] == "site"
