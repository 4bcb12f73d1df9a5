"""Real psql, given text as a file or as a paste into its terminal."""

import os
import pty
import re
import subprocess
from functools import cache

from writeskew.postgres.binaries import find_binaries

_QUIET_OPTIONS = [
    "--no-psqlrc",
    "--quiet",
    "--tuples-only",
    "--no-align",
    "--set=VERBOSITY=sqlstate",
]
_PASTE_BEGINS, _PASTE_ENDS = "\x1b[200~", "\x1b[201~"
_IGNORED_NOTICE = re.compile(r"(query|\\\w+ command) ignored; use \\endif .*")
"""What interactive psql prints for each statement in an inactive branch."""


@cache
def find_psql():
    return find_binaries() / "psql"


def start_process(dsn, text):
    """Start psql on `text`, with stderr redirected to stdout."""
    process = subprocess.Popen(
        [find_psql(), *_QUIET_OPTIONS, dsn],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    with process.stdin:
        process.stdin.write(text)
    return process


def read_output(process):
    """Return the output of `process` as tokens. An error is "ERROR:" and its SQLSTATE."""
    with process:
        return process.stdout.read().split()


def run_script(dsn, text):
    return read_output(start_process(dsn, text))


def paste_text(dsn, text):
    """Send `text` to psql as one bracketed paste, and return the output after its echo."""
    master_fd, slave_fd = pty.openpty()
    command = [
        find_psql(),
        *_QUIET_OPTIONS,
        "--pset=pager=off",
        "--set=HISTFILE=/dev/null",
        dsn,
    ]
    streams = {"stdin": slave_fd, "stdout": slave_fd, "stderr": slave_fd}
    with subprocess.Popen(command, env={**os.environ, "TERM": "xterm"}, **streams) as process:
        try:
            _read_to_prompt(master_fd)
            os.write(master_fd, f"{_PASTE_BEGINS}{text}{_PASTE_ENDS}\r".encode())
            return _IGNORED_NOTICE.sub("", _read_to_prompt(master_fd)).split()
        finally:
            process.kill()
            os.close(master_fd)
            os.close(slave_fd)


def _read_to_prompt(terminal):
    """Readline turns bracketed paste off when it hands a line over, and on at the next prompt."""
    output = ""
    while "\x1b[?2004h" not in output:
        output += os.read(terminal, 65536).decode()
    return re.split(r"\x1b\[\?2004[lh]", output)[-2]
