"""Drop temporary databases even if the process that created them is killed.

A shell waits for a line on its standard input. If the input closes without one, the owner has died,
and the shell runs this module. Python starts only in that case, so a watchdog costs about 2 ms.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from writeskew.postgres import Secret
from writeskew.postgres.cleanup import drop_database
from writeskew.postgres.connection import Connection, format_array

_JOB_VARIABLE = "WRITESKEW_WATCHDOG_JOB"
"""Unlike an argument, an environment variable is hidden from other users."""
_SCRIPT = """trap '' HUP INT TERM; read -r _ || exec "$0" -P -m writeskew.postgres.watchdog"""

# A CREATE DATABASE that is still running would complete after the DROP had found nothing.
_TERMINATE_CREATION = """
SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity, unnest($1::text[]) name
WHERE starts_with(query, 'CREATE DATABASE ' || name || ' ')
"""


@contextmanager
def start_watchdog(dsn: Secret, database_names: Sequence[str]) -> Iterator[None]:
    """Drop `database_names` on the server at `dsn` if this process dies inside the context."""
    job = Secret(json.dumps([dsn, database_names]))
    process = subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, sys.executable],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {_JOB_VARIABLE: job},
        start_new_session=True,
    )
    try:
        yield
    finally:
        process.communicate(b"\n")


def main() -> None:
    dsn, database_names = json.loads(os.environ[_JOB_VARIABLE])
    with closing(Connection(dsn)) as connection:
        connection.execute_prepared(_TERMINATE_CREATION, format_array(database_names))
        for name in database_names:
            drop_database(connection, name)


if __name__ == "__main__":
    main()
