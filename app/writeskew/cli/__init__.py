"""The `writeskew` command. Subcommand NAME is the function NAME in the module cli/NAME.py.

A module is imported only when its subcommand is invoked, which keeps start-up short.
"""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click
from click.exceptions import Exit

from writeskew.cli.dsn_redaction import hide_dsn
from writeskew.errors import WriteskewError

COMMANDS = (
    "simulate",
    "check",
    "compare",
    "sweep",
    "explore",
    "scan",
    "verify",
    "race",
    "export",
    "serve",
)

# What a shell reports for SIGINT and SIGPIPE. Click would exit with 1, which is a verdict here.
_SIGINT_EXIT_CODE = 130
_SIGPIPE_EXIT_CODE = 141
_GC_THRESHOLD = 100_000


class CommandError(click.ClickException, WriteskewError):
    """Ends a command with its message and exit code 2, like a usage error."""

    exit_code = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"writeskew.cli.{cmd_name}"), cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _map_errors_to_exit_codes():  # --help and --version print from here.
            return super().parse_args(ctx, hide_dsn(ctx, args))

    def invoke(self, ctx: click.Context) -> Any:
        with _map_errors_to_exit_codes():
            return super().invoke(ctx)


@contextmanager
def _map_errors_to_exit_codes() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        raise Exit(_SIGINT_EXIT_CODE) from None
    except OSError as error:
        # Python flushes stdout once more as it exits, and would report the error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise Exit(_SIGPIPE_EXIT_CODE) from None
        raise CommandError(f"Could not read or write: {error}.") from None
    except click.ClickException, Exit, click.Abort:
        raise
    except Exception:
        sys.excepthook(*sys.exc_info())
        raise Exit(CommandError.exit_code) from None  # Python would exit with 1 too.


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="writeskew", message="%(package)s %(version)s")
def main() -> None:
    """Find and fix PostgreSQL race conditions in your own SQL and code, or in common guards."""
    # Collections during the imports and at exit would take a sixth of a short command's time.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
