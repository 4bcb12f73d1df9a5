"""Detection of a scenario that was piped in without the `-` argument.

Standard input is never read or waited for here. In a shell loop it holds the loop's remaining
lines, and in a CI job it may be a pipe that never closes.
"""

import fcntl
import os
import stat
import sys
import termios
from array import array
from collections.abc import Collection

import click

from writeskew.schemas.validation_errors import make_validation_error

_HINT = "Add - to read a scenario from it, or </dev/null to leave it out."


def check_unread_stdin(flags: Collection[str]) -> None:
    """Warn or raise if standard input is unread. `flags` are the scenario flags that were given."""
    try:
        descriptor = sys.stdin.fileno()
        is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        has_input = not os.isatty(descriptor) and _count_pending_bytes(descriptor) > 0
    except AttributeError, OSError:  # It is closed, or is a device such as /dev/null.
        return
    if has_input and not flags:
        raise make_validation_error(
            f"Standard input holds text, and no scenario was named. {_HINT}"
        )
    # An empty pipe may belong to a program that has yet to write.
    if has_input or (is_pipe and "guard" not in flags and "guards" not in flags):
        click.echo(f"Standard input was not read. {_HINT}", err=True)


def _count_pending_bytes(descriptor: int) -> int:
    count = array("i", [0])
    fcntl.ioctl(descriptor, termios.FIONREAD, count)
    return count[0]
