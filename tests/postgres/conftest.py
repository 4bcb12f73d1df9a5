import secrets
from contextlib import ExitStack, closing

import pytest
from psycopg.conninfo import make_conninfo

from writeskew.conformance.temporary_schema import TemporarySchema
from writeskew.postgres.connection import Connection


@pytest.fixture(scope="session")
def workspace(postgres_dsn):
    with TemporarySchema(postgres_dsn) as entered:
        yield entered


@pytest.fixture
def connect(database):
    """Return a function that opens another Connection to one new, empty database."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Connection(database)))


@pytest.fixture(scope="session")
def createdb_dsn(postgres_dsn):
    """Return the DSN of a role that has only CREATEDB."""
    name = f"createdb_{secrets.token_hex(4)}"
    with closing(Connection(postgres_dsn)) as admin:
        admin.run(f"CREATE ROLE {name} LOGIN CREATEDB")
    return make_conninfo(postgres_dsn, user=name)
