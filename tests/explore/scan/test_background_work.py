"""Work that a scanned server continues after a response may still write, or may fail."""

import sys
from types import SimpleNamespace

import psycopg
import pytest

from tests.postgres.polling import wait_until
from writeskew import Sandbox
from writeskew.explore.scan.late_statements import LateStatementWatch
from writeskew.explore.scan.probe_listener import BackgroundError
from writeskew.explore.scan.scan_file import HttpRequest
from writeskew.explore.scan.worker_pool import PairResult
from writeskew.trace.exploration_report import ExplorationReport

NODE_SOURCE = """
const url = `http://127.0.0.1:${process.env.PORT}/silent`;
require("http").createServer((request, response) => {
  if (request.url === "/silent") return;
  response.end();
  if (request.url === "/wait") [fetch(url), require("http").get(url)];
  else Promise.reject(Object.assign(new Error("duplicate"), { severity: "ERROR", code: "23505" }));
}).listen(process.env.PORT, "127.0.0.1");
"""
PYTHON_SOURCE = """
import asyncio, os, queue, socket, threading
from http.server import BaseHTTPRequestHandler, HTTPServer

class UniqueViolation(Exception):
    sqlstate = "23505"

def wait_for_socket():
    client, _server = socket.socketpair()
    client.settimeout(3600)
    client.recv(1)

def raise_error():
    raise UniqueViolation("duplicate")

async def start_callback():
    asyncio.get_running_loop().call_soon(raise_error)
    await asyncio.sleep(0)

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        targets = {
            "/wait": [wait_for_socket, wait_for_socket, lambda: queue.Queue().get()],
            "/fail": [raise_error, lambda: asyncio.run(start_callback())],
        }
        for target in targets[self.path]:
            threading.Thread(target=target).start()
        self.send_response(200)
        self.end_headers()

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


@pytest.mark.parametrize(
    ("interpreter", "source", "expected_exception_count"),
    [("node", NODE_SOURCE, 1), (sys.executable, PYTHON_SOURCE, 2)],
    ids=["node", "python"],
)
def test_probe_reports_blocked_work_and_uncaught_exceptions(
    start_server, interpreter, source, expected_exception_count
):
    application = start_server(interpreter, source)
    probes, exceptions = application.probes, []
    assert not probes.list_blocked_work()
    application.send_request(HttpRequest("POST", "/wait"))
    wait_until(lambda: len(probes.list_blocked_work()) == 2)

    def has_all_exceptions():
        exceptions.extend(probes.take_exceptions())
        return len(exceptions) == expected_exception_count

    application.send_request(HttpRequest("POST", "/fail"))
    wait_until(has_all_exceptions)
    assert all(each.sqlstate == "23505" and "duplicate" in str(each) for each in exceptions)


def test_blocked_work_and_exceptions_of_a_server_prevent_a_proof(postgres_dsn):
    with Sandbox(postgres_dsn) as sandbox, psycopg.connect(sandbox.url, autocommit=True) as client:
        client.execute("CREATE TABLE requests ()")

        def explore_request():
            return sandbox.explore(
                lambda: client.execute("INSERT INTO requests DEFAULT VALUES"),
                finally_="SELECT count(*) = 1 FROM requests",
            )

        proof = PairResult(ExplorationReport(explore_request().result, "scan.toml"), "")
        for thread_count, expected_verdict in [(1, "safe"), (2, "inconclusive")]:
            work = []
            probes = SimpleNamespace(list_blocked_work=lambda work=work, **_: work)
            watch = LateStatementWatch(sandbox.state, 0, probes)
            work += ["A thread at server.py:1"] * thread_count
            assert not watch.add_result(proof, has_hidden_timers=False)
            assert [each.report.result.verdict for each in watch.finish()] == [expected_verdict]

        sandbox.state.exception_sources.append(lambda: [BackgroundError("duplicate", "23505")])
        result = explore_request()
    assert (result.verdict, [*result.errors]) == ("fails", ["23505"])
