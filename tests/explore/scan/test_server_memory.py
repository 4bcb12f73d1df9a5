"""A scan races what the requests keep in the server's memory."""

import pytest

SERVER_SOURCE = """
import os, psycopg
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        global seat_id
        with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
            connection.execute("SELECT FROM events")
            seat_id = self.path[1:]
            connection.execute("SELECT FROM events")
            connection.execute(f"UPDATE seats SET taken = taken + 1 WHERE id = {seat_id}")
        self.send_response(200)
        self.end_headers()

ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
CACHING_SERVER_SOURCE = """
import os, subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

def run_sql(sql):
    return subprocess.check_output(["psql", "-XAtc", sql], text=True).strip()

class Handler(BaseHTTPRequestHandler):
    is_free = None

    def do_POST(self):
        if Handler.is_free is None:
            Handler.is_free = run_sql("SELECT taken FROM seats WHERE id = 1") == "0"
        is_free, Handler.is_free = Handler.is_free, False
        run_sql(f"UPDATE seats SET taken = taken + {int(is_free)} WHERE id = 1")
        self.send_response(200)
        self.end_headers()

ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
CACHING_SCAN_FILE = """
settle_seconds = 0.05
finally = "SELECT max(taken) <= 1 FROM seats"
app = { setup = "schema.sql", command = "python server.py" }
operation = [{ name = "take", method = "POST", path = "/" }]
"""
SCHEMA = """
CREATE TABLE events ();
CREATE TABLE seats (id int PRIMARY KEY, taken int DEFAULT 0);
INSERT INTO seats VALUES (1), (2);
"""
SCAN_FILE = """
settle_seconds = 0.05
app = { setup = "schema.sql", command = "python server.py" }
operation = [
    { name = "first", method = "POST", path = "/1" },
    { name = "second", method = "POST", path = "/2" },
]
"""


def scan_server(scan, source, scan_file):
    for name, text in {"server.py": source, "schema.sql": SCHEMA, "scan.toml": scan_file}.items():
        (scan.directory / name).write_text(text)
    return {names: line["verdict"] for names, line in scan.run_json(exit_code=1).items()}


def test_request_context_in_a_global_variable(scan):
    verdicts = scan_server(scan, SERVER_SOURCE, SCAN_FILE)
    assert verdicts == {"first first": "safe", "first second": "unsafe", "second second": "safe"}


@pytest.mark.exhaustive
def test_filling_of_a_cache_is_raced_on_a_restarted_server(scan):
    assert scan_server(scan, CACHING_SERVER_SOURCE, CACHING_SCAN_FILE) == {"take take": "unsafe"}
