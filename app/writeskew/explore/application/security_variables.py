"""Hides the variables that describe the connection to the server from the proxy's clients.

The URL cannot override them, as SQLAlchemy passes `sslmode` on to asyncpg, which rejects it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from psycopg.conninfo import make_conninfo

from writeskew.postgres import Secret
from writeskew.postgres.connect import connect

_SECURITY_VARIABLES = {
    "PGSSLMODE": "sslmode",
    "PGCHANNELBINDING": "channel_binding",
    "PGGSSENCMODE": "gssencmode",
    "PGREQUIREAUTH": "require_auth",
    "PGSSLNEGOTIATION": "sslnegotiation",
}
"""They describe the connection to the server, and would keep a client from reaching the proxy."""

_hidden_variables: list[dict[str, str]] = []
"""The user's values, once for each open sandbox."""


@contextmanager
def move_variables_to_dsn(dsn: Secret) -> Iterator[Secret]:
    """Unset the _SECURITY_VARIABLES, and yield `dsn` with the values that libpq would have used.

    That includes the values that another open sandbox has hidden. The last to close restores them.
    """
    variables = {name: value for each in _hidden_variables for name, value in each.items()}
    variables |= {name: os.environ[name] for name in _SECURITY_VARIABLES if name in os.environ}
    _hidden_variables.append(variables)
    try:
        os.environ.update(variables)
        try:
            resolved_dsn = _add_effective_options(dsn, variables) if variables else dsn
        finally:
            for name in variables:
                del os.environ[name]
        yield resolved_dsn
    finally:
        _hidden_variables.remove(variables)
        still_hidden = {name for each in _hidden_variables for name in each}
        os.environ.update({name: variables[name] for name in variables.keys() - still_hidden})


def _add_effective_options(dsn: Secret, variables: dict[str, str]) -> Secret:
    keywords = {_SECURITY_VARIABLES[name].encode() for name in variables}
    with connect(dsn) as connection:
        options = {
            each.keyword.decode(): each.val.decode()
            for each in connection.pgconn.info
            if each.keyword in keywords and each.val
        }
    return Secret(make_conninfo(dsn, **options))
