"""Run Django's migrations for every database that a sandbox represents."""

from contextlib import nullcontext

from django.apps import apps
from django.core.management import call_command
from django.db import connections
from django.test import override_settings

from writeskew.pytest_plugin.django_settings import get_primary_aliases, get_schema_names

_EXTENSIONS_IN_SCHEMA = """
SELECT quote_ident(extname) FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
WHERE nspname = %s AND extrelocatable
"""


def migrate_databases(_url: str) -> None:
    """Migrate each database once. Django must already be redirected to the sandbox."""
    schema_names = get_schema_names()
    # The first database is migrated last. Its tables are in `public`, where the other aliases
    # would see them and consider their own migrations applied.
    for alias in reversed(dict.fromkeys(get_primary_aliases().values())):
        if alias in schema_names:
            _migrate_into_schema(alias, schema_names[alias])
        else:
            _migrate_alias(alias)


def _migrate_into_schema(alias: str, schema: str) -> None:
    with connections[alias].cursor() as cursor:
        cursor.execute("SELECT quote_ident(%s)", [schema])
        cursor.execute(f"CREATE SCHEMA {cursor.fetchone()[0]}")
    _migrate_alias(alias)
    # A database has each extension once, so it must be on every alias's search path.
    with connections[alias].cursor() as cursor:
        cursor.execute(_EXTENSIONS_IN_SCHEMA, [schema])
        for (extension,) in cursor.fetchall():
            cursor.execute(f"ALTER EXTENSION {extension} SET SCHEMA public")


def _migrate_alias(alias: str) -> None:
    """Create the tables of `alias` as Django's test runner does."""
    disabled = {config.label: None for config in apps.get_app_configs()}
    uses_migrations = connections.settings[alias]["TEST"]["MIGRATE"]
    with nullcontext() if uses_migrations else override_settings(MIGRATION_MODULES=disabled):
        call_command("migrate", database=alias, run_syncdb=True, interactive=False, verbosity=0)
    call_command("createcachetable", database=alias)
