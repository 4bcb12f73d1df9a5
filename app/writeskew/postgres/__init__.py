"""Real PostgreSQL servers: temporary clusters and databases, connections, and restoring state.

This package knows nothing of scenarios, guards or race files. This module does not import psycopg.
"""

import os

from writeskew.errors import WriteskewError

MIN_SERVER_VERSION = 15


class OperationalError(WriteskewError):
    """The server cannot be started or used. The message never contains a password."""


class QueryTimeoutError(OperationalError):
    """A statement neither completed nor blocked within its timeout."""


class RestoreError(OperationalError):
    """The undo log cannot restore the initial state, as when the schema has changed."""


class Secret(str):
    """A DSN or password that a traceback with local variables does not show.

    A function that can raise rebinds its parameter first, as in `dsn = Secret(dsn)`.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return "<redacted>"


def check_platform() -> None:
    """Raise OperationalError on a system without Unix sockets, poll() and POSIX signals."""
    if os.name != "posix":
        raise OperationalError(
            "Working with a real PostgreSQL needs Linux or macOS. On Windows, run writeskew in "
            "WSL or in its container image."
        )
