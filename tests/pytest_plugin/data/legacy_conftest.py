"""Point Django at the sandbox. Copy this file, and name your own settings module."""

import os
from urllib.parse import urlsplit

import django
import pytest
from django.core.management import call_command
from django.db import connection

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
django.setup()


@pytest.fixture
def sandbox(sandbox):
    """Writeskew's own fixture, with the project's tables in it."""
    url = urlsplit(sandbox.url)
    before = dict(connection.settings_dict)
    connection.close()
    connection.settings_dict.update(
        HOST=url.hostname,
        PORT=url.port,
        USER=url.username,
        PASSWORD=url.password,
        NAME=url.path.removeprefix("/"),
    )
    call_command("migrate", run_syncdb=True, verbosity=0)
    yield sandbox
    connection.close()
    connection.settings_dict.update(before)
