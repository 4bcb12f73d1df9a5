"""Redaction of a DSN from every message, wherever it appears on the command line.

Usage errors quote the offending argument. So the value of --dsn is replaced before parsing, and any
other argument that looks like a DSN is rejected without being printed.
"""

import re

import click

_DSN_OPTION = "--dsn"
_PLACEHOLDER = "(hidden)"
_META_KEY = "writeskew.dsn"
_DSN_PATTERN = re.compile(r"postgres[\w+]*:/|://[^/\s]*:\S*@|password\s*=", re.IGNORECASE)


def hide_dsn(ctx: click.Context, arguments: list[str]) -> list[str]:
    """Return `arguments` with a placeholder for the DSN, which `restore_dsn` restores."""
    redacted_arguments: list[str] = []
    for argument in arguments:
        if redacted_arguments[-1:] == [_DSN_OPTION]:
            ctx.meta[_META_KEY] = argument
            redacted_arguments.append(_PLACEHOLDER)
        elif argument.startswith(f"{_DSN_OPTION}="):
            ctx.meta[_META_KEY] = argument.removeprefix(f"{_DSN_OPTION}=")
            redacted_arguments.append(f"{_DSN_OPTION}={_PLACEHOLDER}")
        elif _DSN_PATTERN.search(argument):
            raise click.UsageError(
                "An argument looks like a DSN, or a piece of one. It is not shown, as it may hold "
                "a password. Give a DSN after --dsn, in quotes."
            )
        else:
            redacted_arguments.append(argument)
    return redacted_arguments


def restore_dsn(ctx: click.Context, _: click.Parameter, placeholder: str | None) -> str | None:
    return None if placeholder is None else str(ctx.meta[_META_KEY])
