"""writeskew serve"""

import os
from dataclasses import replace
from typing import Any

import click

from writeskew.cli import CommandError
from writeskew.explore.hosted.client import find_installation_error
from writeskew.service.serving import settings
lazy from writeskew.service.serving.server import run_server


@click.command()
@click.option(
    "--host",
    type=settings.parse_host,
    metavar="ADDRESS",
    help=f"Address to listen on.  [default: {settings.Settings.host}]",
)
@click.option(
    "--port",
    type=click.IntRange(1, settings.MAX_PORT),
    help=f"Port to listen on.  [default: {settings.Settings.port}]",
)
@click.option(
    "--workers",
    type=click.IntRange(1, settings.MAX_WORKERS),
    help="Worker processes.  [default: the CPUs that may be used]",
)
@click.option(
    "--explore",
    is_flag=True,
    default=None,
    help="Run callers' race files, each on a temporary PostgreSQL. Read docs/hosting.md first.",
)
def serve(**options: Any) -> None:
    """Serve the API and the page.

    WRITESKEW_* environment variables hold the settings, and these options override them.
    """
    overrides = {name: value for name, value in options.items() if value is not None}
    try:
        resolved_settings = replace(settings.read_settings(os.environ), **overrides)
    except settings.InvalidSettingError as error:
        raise click.UsageError(str(error)) from None
    if resolved_settings.explore and (
        reason := find_installation_error(resolved_settings.resource_limits)
    ):
        raise CommandError(f"The service cannot explore. {reason}")
    run_server(resolved_settings)
