"""Work that requests queue in a server's memory, for a timer that is not raced, is no proof."""

import sys

import pytest

from writeskew.explore.application.server_timers import ServerTimer, ServerTimers, TimerKind
from writeskew.explore.application.timer_variables import JobTrigger, TimerVariable, TimerVariables
from writeskew.explore.scan.scan_file import HttpRequest

# A request changes every variable. Those whose names begin with "queued" are write-behind buffers.
NODE_SOURCE = """
const { schedule } = require("./node_modules/cron.cjs");
const write = (value) => pool.query("UPDATE counters SET total = total + $1", [value]);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const [queuedByKey, queuedInLoop, queuedForCron, queuedCalls] = [{}, [], [], []];
const [limits, cache, sessions] = [new Map(), new Map(), new Map()];
const metrics = { requestCount: 0, purgeCount: 0 };
let queuedCount = 0;

class Batcher {
  #queuedPrivately = [];
  constructor() { setInterval(() => this.#flush(), 120_000); }
  add() { this.#queuedPrivately.push(1); }
  #flush() { write(this.#queuedPrivately.pop()); }
}
const batcher = new Batcher();
const exported = { queuedItems: [], flush() { write(this.queuedItems.pop()); } };
async function runLoop() {
  while (true) await sleep(120_000).then(() => write(queuedInLoop.pop()));
}
runLoop();
setInterval(exported.flush.bind(exported), 120_000);
setInterval(() => write(queuedCount, Object.values(queuedByKey)), 120_000);
setInterval(() => queuedCalls.pop()?.(), 120_000);
schedule(() => write(queuedForCron.pop()));
schedule(() => limits.delete("key"));
setInterval(() => {
  pool.query(`DELETE FROM sessions`);
  cache.clear();
  metrics.purgeCount++;
}, 120_000);

require("http").createServer((request, response) => {
  queuedByKey.key = ++queuedCount + ++metrics.requestCount;
  batcher.add();
  for (const list of [queuedInLoop, queuedForCron, exported.queuedItems]) list.push(1);
  queuedCalls.push(() => write(1));
  for (const map of [limits, cache, sessions]) map.set("key", 1);
  response.end();
}).listen(process.env.PORT, "127.0.0.1");
"""
PYTHON_SOURCE = """
import asyncio, collections, os, queue, sys, threading, time
from http.server import BaseHTTPRequestHandler, HTTPServer
sys.path.append("site-packages")
import schedule

queued_count, queued_by_key, queued_jobs = 0, collections.Counter(), queue.Queue()
queued_in_loop, queued_for_cron, queued_argument = [], [], []
limits, cache, metrics, engine = {}, {}, {"requests": 0, "purges": 0}, None

def write(value):
    engine.execute("UPDATE counters SET total = total + %s", [value])

def repeat(seconds, function):
    def run_loop():
        while True:
            time.sleep(seconds)
            function()
    threading.Thread(target=run_loop).start()

class Batcher:
    def __init__(self):
        self.queued_items = []
        threading.Timer(120, self.flush).start()

    def flush(self):
        write([self.queued_items.pop(), queued_count, *queued_by_key.items(), queued_jobs.get()])

async def run_task():
    asyncio.get_running_loop().call_later(120, write, queued_argument)
    while True:
        await asyncio.sleep(120)
        write(queued_in_loop.pop())

def purge():
    while not threading.Event().wait(120):
        engine.execute("DELETE FROM sessions")
        cache.clear()
        metrics["purges"] += 1

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        global queued_count, engine
        queued_count, engine = 1, threading.Lock()
        queued_jobs.put(1)
        queued_by_key["key"] = limits["key"] = cache["key"] = metrics["requests"] = 1
        for items in (queued_in_loop, queued_for_cron, queued_argument, batcher.queued_items):
            items.append(1)
        self.send_response(200)
        self.end_headers()

batcher = Batcher()
schedule.scheduler.jobs += [lambda: write(queued_for_cron.pop()), lambda: limits.pop("key")]
repeat(30, schedule.run_pending)
threading.Thread(target=purge).start()
threading.Thread(target=asyncio.run, args=[run_task()]).start()
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
SCHEDULER_SOURCES = {
    "node_modules/cron.cjs": """
const jobs = [];
exports.schedule = (job) => jobs.push({ job }) > 1 || setInterval(() => jobs.length, 30_000);
""",
    "site-packages/schedule.py": """
class Scheduler:
    def __init__(self):
        self.jobs = []

scheduler = Scheduler()

def run_pending():
    pass
""",
}
NODE_NAMES = """queuedByKey queuedInLoop queuedForCron queuedCalls queuedCount #queuedPrivately
    queuedItems"""
PYTHON_NAMES = """queued_count queued_by_key queued_jobs queued_in_loop queued_for_cron
    queued_items arguments"""


@pytest.mark.parametrize(
    ("interpreter", "source", "expected_names"),
    [("node", NODE_SOURCE, NODE_NAMES), (sys.executable, PYTHON_SOURCE, PYTHON_NAMES)],
    ids=["node", "python"],
)
def test_probe_finds_only_the_buffers_of_jobs_that_write(
    start_server, tmp_path, interpreter, source, expected_names
):
    for name, library_source in SCHEDULER_SOURCES.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(library_source)
    application = start_server(interpreter, source)
    variables = TimerVariables(application.probes.list_variables)
    variables.start_recording()
    application.send_request(HttpRequest("POST", "/"))
    variables.stop_recording()
    states = []
    variables.find_stop(states.append)
    assert {each.name for each in states} == {*expected_names.split()}
    scheduled = [each.name for each in states if JobTrigger.SCHEDULER in each.writer_triggers]
    assert scheduled in (["queuedForCron"], ["queued_for_cron"])


class BufferingServer:
    """Has one interval timer, whose job reaches `buffer_size`. It is also its own background."""

    def __init__(self, delay_seconds, trigger, job):
        self.buffer_size = 0
        self._timer = ServerTimer((self, 1), "site", False, TimerKind.WORK, delay_seconds, 0, 1)
        self._trigger = trigger
        self._job = job

    def exchange_timers(self, fired, _clock_offsets):
        self.buffer_size += bool(fired) and self._job == "counting poller"
        return [self._timer]

    def has_exited(self, _timer):
        return False

    def hold_new_clients(self, _seconds):
        return "poller" in self._job

    def list_variables(self, _has_started):
        return [TimerVariable(self, "site", "buffer", self.buffer_size, True, self._trigger)]


@pytest.mark.parametrize(
    ("delay_seconds", "trigger", "job", "ignored_names", "is_proof"),
    [
        (120, JobTrigger.TIMER, "flush", [], False),
        (120, JobTrigger.TIMER, "flush", ["buffer"], True),
        (30, JobTrigger.TIMER, "flush", [], True),
        (30, JobTrigger.SCHEDULER, "flush", [], True),
        (30, JobTrigger.SCHEDULER, "silent", [], False),
        (30, JobTrigger.CLOCK, "silent", [], False),
        (30, JobTrigger.TIMER, "silent", [], True),
        (30, JobTrigger.TIMER, "poller", [], False),
        (30, JobTrigger.TIMER, "counting poller", [], True),
    ],
)
def test_buffer_of_a_job_that_is_not_raced_prevents_a_proof(
    delay_seconds, trigger, job, ignored_names, is_proof
):
    server, timers = BufferingServer(delay_seconds, trigger, job), ServerTimers()
    timers.connect(server, 10)
    timers.variables = TimerVariables(server.list_variables, ignored_names)
    timers.hold_pollers(server)
    timers.switch_session(0)
    server.buffer_size += 1
    timers.variables.stop_recording()
    timers.fire_remaining_timers(lambda _: job == "flush")
    stop = timers.find_stop(has_pollers="poller" in job, has_late_statements=False)
    assert (stop is None) == is_proof
    assert is_proof or 'app.ignore_variables = ["buffer"]' in stop.message
