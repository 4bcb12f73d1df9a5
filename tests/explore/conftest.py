import secrets
from textwrap import dedent

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from writeskew.explore.race_file.parser import parse_race_file
from writeskew.explore.race_file.runner import Server, explore_file
from writeskew.explore.runtime.options import ExploreOptions
from writeskew.trace.exploration_json import serialize_result


@pytest.fixture(scope="session")
def plain_dsn(postgres_dsn):
    """Return the DSN of a role that may create databases, and nothing more."""
    name = f"plain_{secrets.token_hex(4)}"
    with psycopg.connect(postgres_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN CREATEDB")
    return make_conninfo(postgres_dsn, user=name)


@pytest.fixture(scope="session")
def explore(postgres_dsn):
    """Call it with a race file's text and any ExploreOptions, for the result as JSON."""

    def explore(text, dsn=postgres_dsn, **options):
        race = parse_race_file(dedent(text), "test.race.sql")
        return serialize_result(explore_file(race, Server(dsn), ExploreOptions(**options)).result)

    return explore
