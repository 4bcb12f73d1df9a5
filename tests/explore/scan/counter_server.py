"""A small application for the tests of `writeskew scan`. It records the id of each process."""

import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
            status = self.run_query(connection)
        self.send_response(status)
        self.send_header("Location", os.environ.get("http_proxy", "/"))
        self.end_headers()

    def do_POST(self):
        self.do_GET()

    def run_query(self, connection):
        if self.path == "/atomic":
            connection.execute("UPDATE counter SET value = value + 1")
            return 302
        (value,) = connection.execute("SELECT value FROM counter").fetchone()
        match self.path:
            case "/racy":
                connection.execute("UPDATE counter SET value = %s", [value + 1])
            case "/unauthorized":
                return 401
            case "/error":
                print("handler log \x1b[2J", flush=True)
                return 503
            case "/exit":
                print("fatal log", flush=True)
                os._exit(1)
            case "/hang":
                Path("hanging").touch()
                time.sleep(600)
        return 200


if __name__ == "__main__":
    # One child ignores SIGTERM, and the other leaves the process group.
    children = (
        [
            subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"]),
            subprocess.Popen(["sleep", "600"], start_new_session=True),
        ]
        if "--children" in sys.argv
        else []
    )
    with open("pids", "a") as pids:
        print(os.getpid(), *(child.pid for child in children), file=pids)
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
