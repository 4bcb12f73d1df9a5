"""A one-to-one proxy that replaces BackendKeyData, as Neon's does."""

import socket
import socketserver
import tempfile
import threading
from contextlib import contextmanager, suppress

from psycopg.conninfo import conninfo_to_dict, make_conninfo


def forward_client_data(client, server):
    with suppress(OSError):
        while data := client.recv(65536):
            server.sendall(data)
        server.shutdown(socket.SHUT_WR)


@contextmanager
def start_key_replacing_proxy(dsn):
    """Yield the DSN of a proxy for `dsn`, which must name a Unix socket."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as server, suppress(OSError):
                server.connect(f"{conninfo_to_dict(dsn)['host']}/.s.PGSQL.5432")
                threading.Thread(target=forward_client_data, args=(self.request, server)).start()
                with server.makefile("rb") as messages:
                    while header := messages.read(5):
                        body = messages.read(int.from_bytes(header[1:]) - 4)
                        is_key = header.startswith(b"K")
                        self.request.sendall(header + (b"\1" * len(body) if is_key else body))

    with (
        tempfile.TemporaryDirectory(dir="/tmp") as directory,
        socketserver.ThreadingUnixStreamServer(f"{directory}/.s.PGSQL.5432", Handler) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield make_conninfo(dsn, host=directory)
        finally:
            proxy.shutdown()
