"""A real PgBouncer, on a Unix socket in a temporary directory."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

POOL_SIZE = 6

_PORT = 6432
_CONFIGURATION = """
[databases]
{dbname} = host={host} port={port} user={user}
[pgbouncer]
listen_port = {listen_port}
unix_socket_dir = {socket_directory}
auth_type = any
pool_mode = {mode}
default_pool_size = {size}
; Each transaction gets a different backend from the previous one, as on a busy pooler.
server_round_robin = 1
"""


def _is_listening(path):
    """Try to connect, because a socket's file exists a moment before it accepts connections."""
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(path) == 0


@contextmanager
def start_pgbouncer(dsn, mode):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "PgBouncer is not on PATH: run `make dev`"
    with tempfile.TemporaryDirectory(dir="/tmp") as socket_directory:
        settings = {
            "socket_directory": socket_directory,
            "listen_port": _PORT,
            "mode": mode,
            "size": POOL_SIZE,
        }
        configuration = Path(socket_directory, "pgbouncer.ini")
        configuration.write_text(_CONFIGURATION.format(**settings, **conninfo_to_dict(dsn)))
        command = [program, "--quiet", configuration]
        if os.geteuid() == 0:  # It refuses to run as root.
            for path in (socket_directory, configuration):
                shutil.chown(path, "nobody")
            command.append("--user=nobody")
        with subprocess.Popen(command) as process:
            try:
                while not _is_listening(f"{socket_directory}/.s.PGSQL.{_PORT}"):
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.01)
                yield make_conninfo(dsn, host=socket_directory, port=_PORT)
            finally:
                process.kill()
