"""A temporary cluster from the local binaries, on a Unix socket in a private directory.

A watchdog process creates the directory and starts the server, and undoes both when its standard
input closes. That happens however this process ends, so no signal handler is needed.
"""

import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from writeskew.limits import MAX_CLUSTER_CONNECTIONS
from writeskew.postgres import OperationalError, Secret, check_platform
from writeskew.postgres.binaries import BIN_VARIABLE, find_binaries, get_nobody_ids, start_process
from writeskew.postgres.locales import DEFAULT_LOCALE, check_locale_name, to_icu_locale

CACHE_VARIABLE = "XDG_CACHE_HOME"

# A socket's whole path must fit in about 100 bytes, and libpq splits it at commas.
_VALID_SOCKET_DIRECTORY = re.compile(r"[\w./-]{1,60}", re.ASCII)
_RESERVED_CONNECTIONS = 10
_READY_LINE = "ready\n"

_WATCHDOG_SCRIPT = Path(__file__).with_name("cluster_watchdog.sh")
_LOCALE_ADVICE = (
    "\nInstall the locale, or name a PostgreSQL that was built with ICU in "
    f"--pg-bin or {BIN_VARIABLE}, or use --dsn."
)


@contextmanager
def open_cluster(
    connections: int = 100,
    binaries: Path | None = None,
    settings: Mapping[str, object] = {},
    locale: str | None = None,
) -> Iterator[str]:
    """Run `start_cluster` with the PG* environment variables hidden from its clients."""
    with hide_pg_variables(), start_cluster(connections, binaries, settings, locale) as dsn:
        yield dsn


@contextmanager
def start_cluster(
    connections: int = 100,
    binaries: Path | None = None,
    settings: Mapping[str, object] = {},
    locale: str | None = None,
) -> Iterator[str]:
    """Start a server that accepts `connections` clients, and yield the DSN of its superuser.

    `settings` are added to postgresql.conf. Every database inherits `locale`, by default en_US.
    """
    check_platform()
    locale = locale or DEFAULT_LOCALE
    check_locale_name(locale)
    if connections > MAX_CLUSTER_CONNECTIONS:
        raise OperationalError(
            f"This scenario needs {connections:,} connections, one for each run, and a temporary "
            f"server takes at most {MAX_CLUSTER_CONNECTIONS:,}. Reduce runs, or use --dsn."
        )
    binaries = find_binaries(binaries)
    directory = f"{_find_temporary_directory()}/writeskew-{secrets.token_hex(6)}"
    settings = {
        "listen_addresses": "",
        "unix_socket_directories": directory,
        "port": 5432,
        "max_connections": connections + _RESERVED_CONNECTIONS,
        "fsync": "off",
        "wal_init_zero": "off",
        "autovacuum": "off",
        # Otherwise every new connection loads it for the pauses.
        "shared_preload_libraries": "plpgsql",
        # The default type's files would be outside the directory, and survive an immediate stop.
        "dynamic_shared_memory_type": "mmap",
        # Statements fail by design, many thousands of times.
        "log_min_messages": "log",
        **settings,
    }
    configuration = "\n".join(f"{name} = '{value}'" for name, value in settings.items())
    locales = locale, to_icu_locale(locale) or ""
    arguments = str(binaries), directory, str(_create_cache_directory()), configuration, *locales
    # The server's user may have no access to the script's file.
    watchdog = start_process("/bin/sh", "-c", _WATCHDOG_SCRIPT.read_text(), "writeskew", *arguments)
    try:
        assert watchdog.stdout
        if (output := watchdog.stdout.readline()) != _READY_LINE:
            output = (output + watchdog.stdout.read()).strip()
            advice = _LOCALE_ADVICE if re.search("locale name|ICU is not", output) else ""
            raise OperationalError(f"The PostgreSQL in {binaries} did not start:\n{output}{advice}")
        yield f"host={directory} port=5432 user=writeskew dbname=postgres"
    finally:
        watchdog.communicate("\n")


def get_cluster_directory(dsn: str) -> Path:
    """Return the directory with all files of the temporary cluster at `dsn`."""
    return Path(dsn.split()[0].removeprefix("host="))


def get_postmaster_pid(directory: Path) -> int:
    """Return the id of the parent of all processes of the cluster in `directory`."""
    return int((directory / "data/postmaster.pid").read_text().split()[0])


@contextmanager
def hide_pg_variables() -> Iterator[None]:
    """Unset libpq's environment variables. Some apply despite any DSN, such as PGSERVICE."""
    hidden = {name: Secret(os.environ.pop(name)) for name in [*os.environ] if name.startswith("PG")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _create_cache_directory() -> Path:
    """Return the directory for the results of initdb. If it cannot be made, nothing is cached."""
    is_root = os.geteuid() == 0
    default = "/var/cache" if is_root else os.path.expanduser("~/.cache")
    directory = Path("/", os.environ.get(CACHE_VARIABLE) or default, "writeskew", "initdb")
    with suppress(OSError):
        directory.mkdir(0o700, parents=True)
        if is_root:
            os.chown(directory, *get_nobody_ids(), follow_symlinks=False)
    return directory


def _find_temporary_directory() -> str:
    candidates = dict.fromkeys([tempfile.gettempdir(), "/tmp", "/var/tmp"])
    for directory in filter(_VALID_SOCKET_DIRECTORY.fullmatch, candidates):
        with start_process("/bin/sh", "-c", 'cd "$0" && test -w .', directory) as probe:
            if probe.wait() == 0:
                return directory
    raise OperationalError(
        f"The server cannot keep its socket in any of {', '.join(candidates)}. Set TMPDIR to a "
        "short, plain path that every user may write to."
    )
