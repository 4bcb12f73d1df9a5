"""Hooks for gunicorn that keep a slow or idle client from blocking a worker."""

import socket
import struct
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from wsgiref.types import WSGIEnvironment

from gunicorn.arbiter import Arbiter

from writeskew.limits import MAX_BODY_BYTES

RECEIVE_TIMEOUT_SECONDS = 10
"""A stalled request times out after this long, before gunicorn kills the worker."""

_DEFER_ACCEPT_TIMEOUT_SECONDS = 8 * 60 * 60  # Close to the maximum on Linux


def configure_listeners(arbiter: Arbiter) -> None:
    """Set the timeouts on the listeners of `arbiter`; accepted connections inherit them."""
    for listener in arbiter.LISTENERS:
        timeval = struct.pack("ll", RECEIVE_TIMEOUT_SECONDS, 0)  # Seconds and microseconds
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
        if hasattr(socket, "TCP_DEFER_ACCEPT"):
            # The kernel keeps a connection until its first bytes arrive, so no worker waits.
            listener.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, _DEFER_ACCEPT_TIMEOUT_SECONDS
            )


def finish_request(worker: Any, _request: object, environ: WSGIEnvironment, response: Any) -> None:
    """Drain the request body in `environ` after `response` has been sent.

    Closing a socket with unread data resets the connection, and the client might then never receive
    the error response.
    """
    if connection := environ.get("gunicorn.socket"):
        with suppress(Exception):  # The client has disconnected, or its chunks are malformed.
            if response.status_code != HTTPStatus.REQUEST_TIMEOUT:
                environ["wsgi.input"].read(2 * MAX_BODY_BYTES)
            if worker.cfg.threads == 1:  # A sync worker would wait for the client to disconnect.
                connection.shutdown(socket.SHUT_RDWR)
