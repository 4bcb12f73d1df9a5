"""The gunicorn server, configured for short CPU-bound requests and a few explorations."""

import os
import shutil
import tempfile
from pathlib import Path
from wsgiref.types import WSGIApplication

from gunicorn.app.base import BaseApplication

from writeskew.explore.hosted.client import CLEANUP_TIMEOUT_SECONDS
from writeskew.service.api import create_app
from writeskew.service.exploration_limiter import ExplorationLimiter
from writeskew.service.serving import connection_timeouts
from writeskew.service.serving.logs import JsonLogger
from writeskew.service.serving.metrics import Metrics
from writeskew.service.serving.middleware import apply_middleware
from writeskew.service.serving.settings import Settings

GRACEFUL_TIMEOUT_SECONDS = 20
"""How long requests in progress may take to finish after SIGTERM."""

_WORKER_TIMEOUT_SECONDS = 30
_MAX_HEADER_BYTES = 64 * 1024  # Single sign-on sets cookies past the default of 8 KB.


def run_server(settings: Settings) -> None:
    """Serve the API with `settings` until a signal ends the process."""
    master_pid = os.getpid()
    state_directory = tempfile.mkdtemp(prefix="writeskew-service-")
    try:
        app = create_app(_create_exploration_limiter(settings, Path(state_directory)))
        metrics = Metrics(state_directory) if settings.metrics_port else None
        GunicornServer(apply_middleware(app, settings, metrics), settings).run()
    finally:
        if os.getpid() == master_pid:  # Forked workers also run this block.
            shutil.rmtree(state_directory)


def _create_exploration_limiter(
    settings: Settings, state_directory: Path
) -> ExplorationLimiter | None:
    if not settings.explore:
        return None
    hosts = (settings.host.lower(), *settings.explore_hosts)
    return ExplorationLimiter(
        settings.resource_limits, settings.explore_at_once, hosts, state_directory
    )


def _get_exploration_options(settings: Settings) -> dict[str, int]:
    """Return gunicorn options that add one worker or thread for each concurrent exploration.

    An exploration blocks its worker or thread. A threaded worker accepts connections while it is
    busy, so every worker needs the extra threads.
    """
    option_name, count = ("threads", settings.threads)
    if settings.threads == 1:
        option_name, count = ("workers", settings.workers)
    return {
        option_name: count + settings.explore_at_once,
        "timeout": _WORKER_TIMEOUT_SECONDS + settings.explore_seconds + CLEANUP_TIMEOUT_SECONDS,
    }


class GunicornServer(BaseApplication):  # type: ignore[misc]
    def __init__(self, app: WSGIApplication, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        super().__init__()

    def load_config(self) -> None:
        settings = self._settings
        ports = filter(None, (settings.port, settings.metrics_port))
        options = {
            "bind": [f"{settings.host}:{port}" for port in ports],
            "workers": settings.workers,
            "threads": settings.threads,  # One means the sync worker, more the threaded one.
            "timeout": _WORKER_TIMEOUT_SECONDS,
            "graceful_timeout": GRACEFUL_TIMEOUT_SECONDS,
            "when_ready": connection_timeouts.configure_listeners,
            "post_request": connection_timeouts.finish_request,
            # gunicorn offers 8 KB at most, or no limit. The API has a limit of its own.
            "limit_request_line": 0,
            "limit_request_field_size": _MAX_HEADER_BYTES,
            "forwarded_allow_ips": "",  # The middleware checks for trusted proxies.
            "logger_class": JsonLogger,
            "loglevel": settings.log_level,
            "control_socket_disable": True,  # It needs a writable home directory.
            **(_get_exploration_options(settings) if settings.explore else {}),
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> WSGIApplication:
        return self._app
