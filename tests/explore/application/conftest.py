import pytest
from sqlalchemy import create_engine

from tests.explore.application.refunds import SCHEMA, execute_sql


@pytest.fixture(scope="session")
def writeskew_dsn(postgres_dsn):
    return postgres_dsn


@pytest.fixture
def shop(sandbox):
    """Return a sandbox with one order, of which 100 has been paid and nothing refunded."""
    execute_sql(sandbox, SCHEMA)
    return sandbox


@pytest.fixture
def engine(shop):
    """Return a SQLAlchemy engine, whose pool keeps its connections to `shop` open."""
    engine = create_engine(shop.url)
    yield engine
    engine.dispose()
