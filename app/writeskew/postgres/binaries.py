"""Find an installation of PostgreSQL, and run its programs."""

import os
import re
import shutil
import subprocess
from glob import glob
from pathlib import Path
from typing import Any
lazy import pwd  # Windows lacks it, and must still be able to import this module.

from writeskew.postgres import MIN_SERVER_VERSION, OperationalError

BIN_VARIABLE = "WRITESKEW_PG_BIN"

_DIRECTORY_PATTERNS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/local/pgsql/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
    "~/Applications/Postgres.app/Contents/Versions/*/bin",
    "/Library/PostgreSQL/*/bin",
)
_PROGRAMS = ("initdb", "pg_ctl", "postgres")
_INSTALL_ADVICE = (
    f"Install PostgreSQL {MIN_SERVER_VERSION} or newer (apt install postgresql, dnf install "
    "postgresql-server, or brew install postgresql), or name the directory of its initdb in "
    f"{BIN_VARIABLE}. Except for serve, a command also takes that directory as --pg-bin, or a "
    "running server as --dsn."
)


def find_binaries(directory: Path | None = None) -> Path:
    """Return `directory`, or that of WRITESKEW_PG_BIN, or that of the newest usable version."""
    configured = directory or os.environ.get(BIN_VARIABLE)
    candidates = [Path(configured).absolute()] if configured else _list_installations()
    versions: dict[Path, list[int]] = {}
    errors = []
    for candidate in candidates:
        try:
            versions[candidate] = _read_version(candidate)
        except OperationalError as error:
            errors.append(str(error))
    if not versions:
        errors = errors or ["No PostgreSQL server was found."]
        raise OperationalError("\n".join([*errors, _INSTALL_ADVICE]))
    return max(versions, key=versions.__getitem__)


def get_nobody_ids() -> tuple[int, int]:
    """Return the user and group id under which root runs a server."""
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid


def start_process(*command: str) -> subprocess.Popen[str]:
    """Start `command` as the server's user, in a new session that Ctrl-C does not reach."""
    is_root = os.geteuid() == 0
    try:
        credentials: dict[str, Any] = {}
        if is_root:
            user, group = get_nobody_ids()
            credentials = {"user": user, "group": group, "extra_groups": []}
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            cwd="/",
            env={name: value for name, value in os.environ.items() if not name.startswith("PG")},
            start_new_session=True,
            **credentials,
        )
    except (OSError, KeyError) as error:
        message = f"Could not run {command[0]}: {error}."
        if is_root:
            message += (
                " PostgreSQL refuses to run as root, so it runs as the user nobody, who must exist "
                "and have access to its directory."
            )
        raise OperationalError(message) from None


def _list_installations() -> list[Path]:
    directories = os.get_exec_path()
    for pattern in _DIRECTORY_PATTERNS:
        directories += glob(os.path.expanduser(pattern))
    if pg_config := shutil.which("pg_config"):
        completed = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        directories += completed.stdout.splitlines()
    programs = filter(None, (shutil.which("initdb", path=directory) for directory in directories))
    return list(dict.fromkeys(Path(program).resolve().parent for program in programs))


def _read_version(directory: Path) -> list[int]:
    for program in _PROGRAMS:
        if not os.path.isfile(directory / program):
            raise OperationalError(f"There is no {program} in {directory}.")
    output, _ = start_process(str(directory / "postgres"), "--version").communicate()
    match = re.search(r"\(PostgreSQL\) (\d+(\.\d+)*)", output)
    if not match:
        raise OperationalError(f"{directory / 'postgres'} does not run: {output.strip()}")
    version = [int(part) for part in match[1].split(".")]
    if version[0] < MIN_SERVER_VERSION:
        raise OperationalError(
            f"The PostgreSQL in {directory} is version {match[1]}, which is too old."
        )
    return version
