"""What the probes report of a running server, which needs no database for this."""

import json
import sys

import pytest

from tests.postgres.polling import wait_until
from writeskew.explore.application.server_timers import ServerTimers
from writeskew.explore.scan.scan_file import HttpRequest

# The work of each path outlasts the test.
NODE_SERVER_SOURCE = """
const { pbkdf2 } = require("crypto");
const port = process.env.PORT;
const actions = {
  "/nothing": () => {},
  "/short_timer": () => setTimeout(actions["/short_timer"], 5),
  "/immediate": () => setImmediate(actions["/immediate"]),
  "/thread_pool": () => pbkdf2("", "", 500, 32, "sha256", actions["/thread_pool"]),
  "/file": () => require("fs").stat(".", actions["/file"]),
  "/socket": () => require("net").connect(port, "127.0.0.1").unref(),
  "/daemon": () => require("child_process").exec("true"),
};
require("http").createServer((request, response) => {
  actions[request.url]();
  response.end();
}).listen(port, "127.0.0.1");
"""
EXITING_SERVER_SOURCE = f"setTimeout(() => process.exit(), 20_000);{NODE_SERVER_SOURCE}"
PYTHON_SERVER_SOURCE = """
import calendar, json, os, threading, time
from datetime import UTC, date, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    get_time = time.time

    def do_POST(self):
        assert type(datetime.now()) is datetime
        readings = [
            self.get_time(), time.monotonic(), time.perf_counter(), time.time_ns() / 1e9,
            time.monotonic_ns() / 1e9, calendar.timegm(time.gmtime()),
            time.mktime(time.localtime()), datetime.now().timestamp(),
            datetime.now(tz=UTC).timestamp(), datetime.utcnow().timestamp(),
            datetime.today().timestamp(), date.today().toordinal() * 86_400,
        ]
        with open("readings.json", "w") as file:
            json.dump(readings, file)
        self.send_response(200)
        self.end_headers()

threading.Timer(3600, print).start()
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
DAY_SECONDS = 86_400
# Each wait of about an hour creates the file of its name if the clocks show that it has expired.
WAITING_NODE_SOURCE = f"""{NODE_SERVER_SOURCE}
const clocks = [
  () => process.hrtime()[0],
  () => Number(process.hrtime.bigint()) / 1e9,
  () => process.uptime(),
  () => Date.parse(Date()) / 1000,
  () => Temporal.Now.instant().epochMilliseconds / 1000,
  () => Temporal.Now.plainDateTimeISO("UTC").toZonedDateTime("UTC").epochMilliseconds / 1000,
];
const [startTimes, start] = [clocks.map((clock) => clock()), process.hrtime()];
const createCallback = (name) => () => {{
  const durations = clocks.map((clock, index) => clock() - startTimes[index]);
  durations.push(process.hrtime(start)[0]);
  if (durations.every((seconds) => seconds > 3590)) require("fs").writeFileSync(name, "");
}};
const shared = new Int32Array(new SharedArrayBuffer(4));
Atomics.waitAsync(shared, 0, 0, 3_600_000).value.then(createCallback("atomics"));
AbortSignal.timeout(3_600_000).onabort = createCallback("signal");
require("net").connect(port, "127.0.0.1").setTimeout(3_600_000, createCallback("socket"));
require("net").connect(port, "127.0.0.1").setTimeout(3_600_000).setTimeout(0);
"""
WAITING_PYTHON_SOURCE = f"""
import concurrent.futures, contextlib, queue, select, selectors, signal, threading, time

def wait_for_condition():
    with (condition := threading.Condition()):
        assert not condition.wait_for(bool, 3600)

def create_file_after(name, wait):
    start_time = time.monotonic()
    with contextlib.suppress(queue.Empty, TimeoutError):
        wait()
    if time.monotonic() > start_time + 3590:
        open(name, "w").close()

signal.signal(signal.SIGALRM, lambda *_: open("alarm", "w").close())
signal.alarm(3600)
(lock := threading.RLock()).acquire()
for item in {{
    "condition": wait_for_condition,
    "queue": lambda: queue.Queue().get(timeout=3600),
    "simple_queue": lambda: queue.SimpleQueue().get(True, 3600),
    "lock": lambda: lock.acquire(timeout=3600),
    "future": lambda: concurrent.futures.Future().result(3600),
    "join": lambda: threading.main_thread().join(3600),
    "select": lambda: select.select([], [], [], 3600),
    "selector": lambda: selectors.DefaultSelector().select(3600),
    "poll": lambda: select.poll().poll(3_600_000),
    "years": lambda: time.sleep(10**8),
}}.items():
    threading.Thread(target=create_file_after, args=item).start()
{PYTHON_SERVER_SOURCE.replace("print", "open, ['timer', 'w']")}
"""
QUEUE_WORKERS_SOURCE = """
import queue, threading

for jobs in (queue.Queue(), queue.SimpleQueue()):
    threading.Thread(target=lambda jobs=jobs: jobs.get(timeout=59)).start()
"""
PYTHON_WAITS = """alarm condition queue simple_queue lock future join select selector poll years
    timer"""


@pytest.mark.parametrize(
    "path", ["/short_timer", "/immediate", "/thread_pool", "/file", "/socket", "/daemon"]
)
def test_node_server_is_idle_only_without_pending_work(start_server, path):
    application = start_server("node", NODE_SERVER_SOURCE)
    application.send_request(HttpRequest("POST", "/nothing"))
    wait_until(lambda: application.is_idle(0.5))
    application.send_request(HttpRequest("POST", path))
    assert not any(application.is_idle(0.5) for _ in range(50))


def test_timer_that_ends_its_process_is_fired_only_once(start_server):
    application = start_server("node", EXITING_SERVER_SOURCE)

    class NoBackgroundClients:
        def hold_new_clients(self, _seconds):
            wait_until(lambda: not application.probes.list_pids())

    timers = ServerTimers()
    timers.connect(application.probes, 10)
    timers.hold_pollers(NoBackgroundClients())
    application.stop()
    application.ensure_running()
    wait_until(application.is_probed)
    timers.fire_remaining_timers(pytest.fail)
    assert application.send_request(HttpRequest("POST", "/nothing")) == 200


@pytest.mark.parametrize(
    ("interpreter", "source", "names"),
    [
        ("node", WAITING_NODE_SOURCE, ["atomics", "signal", "socket"]),
        (sys.executable, WAITING_PYTHON_SOURCE, PYTHON_WAITS.split()),
    ],
    ids=["node", "python"],
)
def test_every_kind_of_timed_wait_is_listed_and_fired(
    start_server, tmp_path, interpreter, source, names
):
    probes = start_server(interpreter, source).probes

    def list_distant_timers():
        return [each for each in probes.exchange_timers(None, {}) if each.is_distant]

    wait_until(lambda: len(list_distant_timers()) == len(names))
    for timer in list_distant_timers():
        probes.exchange_timers(timer, {timer.key[0]: 3600})
    wait_until(lambda: all((tmp_path / name).exists() for name in names))
    assert not list_distant_timers()


def test_only_a_library_that_waits_on_a_queue_is_idle(start_server, tmp_path):
    """A scan would otherwise watch for 10 s whenever anyio has a worker thread."""
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text(QUEUE_WORKERS_SOURCE)
    source = f"import sys; sys.path.append('site-packages'); import library{QUEUE_WORKERS_SOURCE}"
    probes = start_server(sys.executable, source + PYTHON_SERVER_SOURCE).probes

    def list_timers():
        return [each for each in probes.exchange_timers(None, {}) if each.delay_seconds < 60]

    wait_until(lambda: len(list_timers()) == 4)
    kinds = sorted(("library.py" in each.site, each.is_housekeeping) for each in list_timers())
    assert kinds == [(False, False)] * 2 + [(True, True)] * 2


def test_every_clock_of_a_python_server_is_shifted_and_restored(start_server, tmp_path):
    application = start_server(sys.executable, PYTHON_SERVER_SOURCE)

    wait_until(lambda: application.probes.exchange_timers(None, {}))
    (timer,) = application.probes.exchange_timers(None, {})
    process, _ = timer.key

    def read_clocks(offset_days):
        application.probes.exchange_timers(None, {process: offset_days * DAY_SECONDS})
        application.send_request(HttpRequest("POST", "/"))
        return json.loads((tmp_path / "readings.json").read_text())

    initial_readings = read_clocks(0)
    for offset_days in (100, 0):
        expected = [each + offset_days * DAY_SECONDS for each in initial_readings]
        assert read_clocks(offset_days) == pytest.approx(expected, abs=2 * DAY_SECONDS)
    assert not application.is_idle(0.5)
