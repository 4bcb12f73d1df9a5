"""Point every Django connection at a sandbox, in every thread and pool, and back again.

The settings are changed in place, because the connections of all threads share one dictionary for
each alias. A receiver of `connection_created` then rejects any connection that leads elsewhere.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import django
from django.apps import apps
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from writeskew.errors import WriteskewError
from writeskew.pytest_plugin.django_settings import (
    build_overrides,
    get_primary_aliases,
    get_schema_names,
)


class RedirectionError(WriteskewError):
    """A Django connection cannot be confined to the sandbox."""


@contextmanager
def redirect_databases(url: str) -> Iterator[None]:
    """Connect every PostgreSQL alias to `url`, and verify that before the body runs."""
    __tracebackhide__ = True  # The locals hold the real passwords.
    if not apps.ready:
        django.setup()
    _require_no_transaction()
    aliases, schema_names = get_primary_aliases(), get_schema_names()
    receiver = partial(_reject_other_database, url)
    with ExitStack() as stack:
        stack.callback(_reset_connections)
        connection_created.connect(receiver, weak=False)
        stack.callback(connection_created.disconnect, receiver)
        for alias in aliases:
            settings = connections.settings[alias]
            stack.callback(settings.update, dict(settings))
            settings.update(build_overrides(settings, url, schema_names.get(alias)))
        _reset_connections()
        for alias in aliases:
            _verify_database(alias, url)
        yield


def _require_no_transaction() -> None:
    for wrapper in connections.all(initialized_only=True):
        if wrapper.in_atomic_block:
            raise RedirectionError(
                f"Django's alias {wrapper.alias!r} is inside an atomic block that began before the "
                "sandbox opened. Make `sandbox` a parameter of the test or of one of its fixtures, "
                "and use it outside django.test.TestCase and transactions of a wider scope."
            )


def _verify_database(alias: str, url: str) -> None:
    with connections[alias].cursor() as cursor:
        cursor.execute("SELECT pg_catalog.current_database()")
        (name,) = cursor.fetchone()
    if f"/{name}" != urlsplit(url).path:
        raise RedirectionError(f"Django's alias {alias!r} reaches {name!r}, not the sandbox.")


def _reject_other_database(url: str, connection: Any, **_: object) -> None:
    """Close a new `connection` unless it leads to `url`. A query here would become a step."""
    if connection.vendor == "postgresql":
        info, address = connection.connection.info, urlsplit(url)
        if (info.port, f"/{info.dbname}") == (address.port, address.path):
            return
    elif connection.vendor == "sqlite" and connection.is_in_memory_db():
        return
    connection.close()
    raise RedirectionError(
        f"Django's alias {connection.alias!r} connected to a {connection.vendor} database outside "
        "the sandbox. Only PostgreSQL aliases that connect as settings.DATABASES says can be used "
        "while a sandbox is open."
    )


def _reset_connections() -> None:
    """Close the connections of all threads and the pools, and clear per-database caches."""
    # Django does not list other threads' connections. `isinstance` would evaluate lazy objects.
    wrappers = [item for item in gc.get_objects() if issubclass(type(item), BaseDatabaseWrapper)]
    for wrapper in wrappers:
        wrapper.inc_thread_sharing()
        try:
            wrapper.close()
        finally:
            wrapper.dec_thread_sharing()
    for wrapper in wrappers:
        if wrapper.vendor == "postgresql":
            wrapper.close_pool()
            vars(wrapper).pop("pg_version", None)
            wrapper.features = wrapper.features_class(wrapper)
    for app_name, model_name in (("contenttypes", "ContentType"), ("sites", "Site")):
        if apps.is_installed(f"django.contrib.{app_name}"):
            apps.get_model(app_name, model_name).objects.clear_cache()
    if type_lookups := sys.modules.get("django.contrib.postgres.signals"):
        type_lookups.get_hstore_oids.cache_clear()
        type_lookups.get_citext_oids.cache_clear()
