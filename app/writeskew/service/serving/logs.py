"""JSON Lines logging: requests go to standard output, and all else to standard error.

Lines are ASCII, so client input cannot inject a newline or a terminal escape sequence.
"""

import json
import logging
import os
from datetime import UTC, datetime
from urllib.parse import quote
from wsgiref.types import WSGIEnvironment

import flask
import orjson
from gunicorn.config import Config
from gunicorn.glogging import Logger

REQUEST_ID_KEY = "writeskew.request_id"
"""The key of the request id in the WSGI environment."""

_STDOUT_FD = 1
# Keeps a line within PIPE_BUF (4,096 bytes), so that each worker's write is atomic.
_MAX_PATH_LENGTH = 256


def log_request(environ: WSGIEnvironment, status: str, duration_seconds: float) -> None:
    """Write the access log entry for the request in `environ`.

    It bypasses the logging module, which would cost more than the rest of the middleware.
    """
    entry = {
        "time": datetime.now(UTC),
        "level": "info",
        "message": "request",
        "request_id": environ[REQUEST_ID_KEY],
        "client": environ["REMOTE_ADDR"],
        "method": environ["REQUEST_METHOD"],
        "path": quote(environ["PATH_INFO"][:_MAX_PATH_LENGTH], encoding="latin-1"),
        "status": int(status),
        "duration_us": int(duration_seconds * 1e6),
    }
    os.write(_STDOUT_FD, orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "logger": record.name,
            "pid": record.process,
        }
        if flask.has_request_context():
            entry["request_id"] = flask.request.environ.get(REQUEST_ID_KEY)
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, separators=(",", ":"))


class JsonLogger(Logger):  # type: ignore[misc]
    """Sends gunicorn's messages, Flask's and Python's warnings through one JSON handler."""

    def setup(self, cfg: Config) -> None:
        handler = logging.StreamHandler()
        handler.setFormatter(JsonFormatter())
        logging.basicConfig(level=cfg.loglevel.upper(), handlers=[handler], force=True)
        logging.captureWarnings(True)
        self.error_log.propagate = True

    def access(self, *_: object) -> None:
        """Do nothing: `log_request` writes the access log, with the request id and client."""
