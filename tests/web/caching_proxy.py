"""A caching reverse proxy between the browser and a replica.

Every browser test loads the same page, which revalidates 60 static files and requests the same
comparison, and many explore the same race file. The service is stateless, so the proxy forwards
each distinct POST request only until it has succeeded once.
"""

import os
import select
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bench.stack import LOOPBACK, Server

RESPONSE_CACHE = {}


class CachingProxy(Server):
    """A process that runs this module in front of `replica`."""

    def __init__(self, replica):
        super().__init__()
        self.command = [sys.executable, "-m", __name__, str(self.port), str(replica.port)]
        self.environ["PYTHONPATH"] = os.pathsep.join(sys.path)


class ProxyServer(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN

    def __init__(self, port, upstream_port):
        super().__init__((LOOPBACK, port), ProxyHandler)
        self.upstream_address = LOOPBACK, upstream_port


class ProxyHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        response = self.forward_request(b"")
        if self.path.startswith("/static/"):
            response = response.replace(b"Cache-Control: no-cache", b"Cache-Control: max-age=86400")
        self.wfile.write(response)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        key = self.path, self.headers["Content-Type"], body
        response = RESPONSE_CACHE.get(key) or self.forward_request(body)
        if response.startswith(b"HTTP/1.1 200 "):
            RESPONSE_CACHE[key] = response
        self.wfile.write(response)

    def forward_request(self, body):
        """Return the replica's raw response, or abort the request if the browser disconnects."""
        self.headers.replace_header("Connection", "close")
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        with socket.create_connection(self.server.upstream_address) as upstream:
            upstream.sendall(self.raw_requestline + f"{headers}\r\n".encode("latin-1") + body)
            readable, _, _ = select.select([upstream, self.connection], [], [])
            return upstream.makefile("rb").read() if upstream in readable else b""


if __name__ == "__main__":
    ProxyServer(*map(int, sys.argv[1:])).serve_forever()
