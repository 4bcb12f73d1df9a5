"""Reports the exceptions that escape from the background work of a scanned Python server."""

from __future__ import annotations

import json
import logging
import threading
from contextlib import suppress
from traceback import walk_tb
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from writeskew.explore.scan.probes import writeskew_jobs as jobs
else:
    import writeskew_jobs as jobs

_LOGGER_NAMES = ("asyncio", "concurrent.futures", "uvicorn.error", "gunicorn.error")
"""These log what escapes from a task, from a callback, or from a handler after its response."""


def install_hooks(path: str) -> None:
    """Append a line to the file at `path` for each exception that passes the project's code."""

    def report_exception(exception: Any) -> None:
        is_error = isinstance(exception, Exception)
        frames = [each for each, _ in walk_tb(exception.__traceback__)] if is_error else []
        if any(map(jobs.is_project, frames)):
            with suppress(Exception), open(path, "a") as file:
                original = getattr(exception, "orig", None) or exception.__cause__ or exception
                sqlstate = getattr(original, "sqlstate", None) or getattr(original, "pgcode", None)
                print(json.dumps([f"{type(exception).__name__}: {exception}", sqlstate]), file=file)

    def handle_thread_exception(arguments: Any) -> None:
        report_exception(arguments.exc_value)
        previous_hook(arguments)

    def inspect_record(record: logging.LogRecord) -> bool:
        report_exception(record.exc_info and record.exc_info[1])
        return True

    previous_hook, threading.excepthook = threading.excepthook, handle_thread_exception
    for name in _LOGGER_NAMES:
        logging.getLogger(name).addFilter(inspect_record)
