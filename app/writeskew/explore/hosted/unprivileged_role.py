"""The role that runs untrusted SQL, and that restores the rows after it."""

from psycopg.conninfo import make_conninfo

from writeskew.postgres import OperationalError
from writeskew.postgres.connection import Connection

_ROLE_NAME = "guest"

HARMLESS_EXTENSIONS = {
    *("btree_gin", "btree_gist", "citext", "cube", "dict_int", "earthdistance", "fuzzystrmatch"),
    *("hstore", "intarray", "isn", "lo", "ltree", "pg_trgm", "pgcrypto", "plpgsql", "seg"),
    *("tablefunc", "tcn", "tsm_system_rows", "tsm_system_time", "unaccent", "uuid-ossp", "vector"),
}
"""None of them reads a file that the caller names, runs a program or opens a connection."""

# The owner of a database may create these, although their scripts need a superuser's rights.
_TRUSTED_EXTENSIONS_QUERY = (
    "SELECT DISTINCT name FROM pg_available_extension_versions WHERE trusted AND superuser"
)


def drop_privileges(dsn: str) -> str:
    """Return the DSN of a new role with only CREATEDB, and disable the superuser in `dsn`."""
    superuser = Connection(dsn)
    try:
        trusted = {str(name) for (name,) in superuser.run(_TRUSTED_EXTENSIONS_QUERY)}
        if unknown := sorted(trusted - HARMLESS_EXTENSIONS):
            raise OperationalError(
                f"This PostgreSQL would let any caller create {', '.join(unknown)}, and writeskew "
                "cannot vouch for that. Take `trusted` out of each one's control file, or name "
                "another installation in WRITESKEW_PG_BIN."
            )
        superuser.run(f"CREATE ROLE {_ROLE_NAME} LOGIN CREATEDB; ALTER ROLE CURRENT_USER NOLOGIN")
    finally:
        superuser.close()
    return make_conninfo(dsn, user=_ROLE_NAME)
