import pytest
import requests

from bench.stack import start_stack


@pytest.fixture(scope="session")
def stack():
    with start_stack(cors_origins="*", explore=True) as started_stack:
        yield started_stack


@pytest.fixture(scope="session")
def url(stack):
    return stack.gateway.url


@pytest.fixture(scope="session")
def spec(url):
    return requests.get(f"{url}/openapi.json").json()
