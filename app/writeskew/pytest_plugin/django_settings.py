"""Compute the settings with which each of Django's database aliases reaches a sandbox."""

import re
from typing import Any
from urllib.parse import urlsplit

from django.db import DEFAULT_DB_ALIAS, connections

type Settings = dict[str, Any]

# Any other option may select a server, a credential or a role that only the real server has.
_PRESERVED_OPTIONS = (
    "application_name",
    "cursor_factory",
    "isolation_level",
    "options",
    "prepare_threshold",
    "server_side_binding",
)
# These override the PG* environment variables.
_PROXY_OPTIONS = {"sslmode": "disable", "gssencmode": "disable", "channel_binding": "disable"}
# Outside a request, Django never returns a thread's connection, so each thread needs its own.
_MIN_POOL_CAPACITY = 20
_SCHEMA_KEY = "writeskew_schema"


def get_primary_aliases() -> dict[str, str]:
    """Map each PostgreSQL alias to the first alias that names the same database.

    A test mirror names the database of the alias that it mirrors.
    """
    aliases = [alias for alias in connections if connections[alias].vendor == "postgresql"]
    primaries: dict[tuple[str, ...], str] = {}
    return {
        alias: primaries.setdefault(_get_database_identity(alias), _resolve_mirror(alias))
        for alias in sorted(aliases, key=lambda alias: alias != DEFAULT_DB_ALIAS)
    }


def get_schema_names() -> dict[str, str]:
    """Map each alias outside the first database to the schema that represents its database."""
    primaries = get_primary_aliases()
    first_primary = next(iter(primaries.values()), None)
    return {alias: primary for alias, primary in primaries.items() if primary != first_primary}


def build_overrides(settings: Settings, url: str, schema: str | None) -> Settings:
    """Return the entries of `settings` to replace, so that its alias connects to `url`."""
    address = urlsplit(url)
    original = settings["OPTIONS"]
    options = {name: original[name] for name in _PRESERVED_OPTIONS if name in original}
    options |= _PROXY_OPTIONS | {"hostaddr": address.hostname}
    if pool := original.get("pool"):
        pool = {} if pool is True else pool
        sizes = (pool.get("min_size") or 0, pool.get("max_size") or 0, _MIN_POOL_CAPACITY)
        options["pool"] = pool | {"max_size": max(sizes)}
    if schema is not None:
        identifier = '"' + schema.replace('"', '""') + '"'
        escaped = re.sub(r"[\s\\]", r"\\\g<0>", identifier)
        options["options"] = f"{options.get('options', '')} -c search_path={escaped},public"
    return {
        "HOST": address.hostname,
        "PORT": address.port,
        "USER": address.username,
        "PASSWORD": address.password,
        "NAME": address.path.removeprefix("/"),
        "OPTIONS": options,
        "TEST": settings["TEST"] | {_SCHEMA_KEY: schema},
    }


def _resolve_mirror(alias: str) -> str:
    return str(connections.settings[alias]["TEST"]["MIRROR"] or alias)


def _get_database_identity(alias: str) -> tuple[str, ...]:
    settings = connections.settings[_resolve_mirror(alias)]
    if _SCHEMA_KEY in settings["TEST"]:  # Redirected aliases differ only by their schema.
        return (str(settings["TEST"][_SCHEMA_KEY]),)
    service = settings["OPTIONS"].get("service")
    return tuple(map(str, (settings["HOST"], settings["PORT"], settings["NAME"], service)))
