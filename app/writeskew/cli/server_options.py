"""The options and the signal handling that all commands with a real server share."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

import click

from writeskew.cli import CommandError
from writeskew.cli.dsn_redaction import restore_dsn
from writeskew.postgres import OperationalError, check_platform
from writeskew.text_format import escape_text
lazy from writeskew.conformance import count_required_connections
lazy from writeskew.conformance.temporary_schema import TemporarySchema
lazy from writeskew.model.scenario import Scenario
lazy from writeskew.postgres.cluster import open_cluster


def add_server_options(command: Callable[..., None]) -> Callable[..., None]:
    click.option(
        "--pg-bin",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="The directory of the initdb for the temporary server. Default: WRITESKEW_PG_BIN, or "
        "else the newest that is installed.",
    )(command)
    return click.option(
        "--dsn",
        metavar="DSN",
        callback=restore_dsn,
        help="Use this server, and not a temporary one. What is made there is dropped afterwards.",
    )(command)


def add_locale_option(command: Callable[..., None]) -> Callable[..., None]:
    return click.option(
        "--locale",
        metavar="NAME",
        help="The temporary database's locale, such as de_DE.UTF-8, sv-SE or C. Default: "
        "en_US.UTF-8, or with --dsn the server's own.",
    )(command)


def require_psycopg() -> None:
    """Check the platform and the driver. Call this before importing a module that needs them."""
    try:
        check_platform()
        import_module("psycopg")
    except OperationalError as error:
        raise CommandError(str(error)) from None
    except ImportError:
        raise CommandError(
            "This command needs psycopg. Install writeskew with its postgres extra, "
            "or add it: pip install 'psycopg[binary]'"
        ) from None


@contextmanager
def open_server(dsn: str | None, pg_bin: Path | None, connections: int) -> Iterator[str]:
    """Yield `dsn`, or the DSN of a temporary cluster from `pg_bin` for `connections` clients."""
    if dsn is not None and pg_bin:
        raise click.UsageError("--pg-bin is for a temporary server, and --dsn names another.")
    require_psycopg()
    try:
        with _interrupt_once(), ExitStack() as stack:
            yield stack.enter_context(open_cluster(connections, pg_bin)) if dsn is None else dsn
    except OperationalError as error:
        raise CommandError("\n".join(map(escape_text, str(error).splitlines()))) from None


@contextmanager
def open_temporary_schema(
    scenario: Scenario, dsn: str | None, pg_bin: Path | None
) -> Iterator[TemporarySchema]:
    with (
        open_server(dsn, pg_bin, count_required_connections(scenario)) as server_dsn,
        TemporarySchema(server_dsn) as schema,
    ):
        yield schema


@contextmanager
def _interrupt_once() -> Iterator[None]:
    """Raise KeyboardInterrupt on the first signal, and ignore later ones during the cleanup."""
    received: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        if not received:
            received.append(number)
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As nohup leaves it.
        numbers.append(signal.SIGHUP)
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield
    except KeyboardInterrupt:
        # A shell reports a death by signal as 128 and the signal's number.
        raise click.exceptions.Exit(128 + received[0]) from None
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
