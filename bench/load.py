"""HTTP clients that generate load or hold idle connections."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from bench.stack import LOOPBACK


class TimedResponse(NamedTuple):
    status: int | str
    """The HTTP status, or the exception's repr if no complete response arrived."""
    seconds: float


def send_request(url: str, body: Any = None, timeout_seconds: float = 30) -> TimedResponse:
    """POST `body` to `url`, or GET it if `body` is None, on a new connection with no retry."""
    address = urlsplit(url)
    method, payload = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
    target = f"{address.path}?{address.query}"
    start_time = time.perf_counter()
    status: int | str
    try:
        with closing(HTTPConnection(address.netloc, timeout=timeout_seconds)) as connection:
            connection.request(method, target, payload, {"Content-Type": "application/json"})
            response = connection.getresponse()
            response.read()
            status = response.status
    except (OSError, HTTPException) as error:
        status = repr(error)
    return TimedResponse(status, time.perf_counter() - start_time)


@contextmanager
def generate_load(url: str, body: Any, client_count: int = 1) -> Iterator[list[TimedResponse]]:
    """Repeat one request from `client_count` threads, and yield the growing list of responses."""
    responses: list[TimedResponse] = []
    stop_event = threading.Event()

    def repeat_request() -> None:
        while not stop_event.is_set():
            responses.append(send_request(url, body))

    with ThreadPoolExecutor(client_count) as pool:
        futures = [pool.submit(repeat_request) for _ in range(client_count)]
        try:
            yield responses
        finally:
            stop_event.set()
    for future in futures:
        future.result()


@contextmanager
def open_idle_connections(port: int, count: int, payload: bytes = b"") -> Iterator[None]:
    """Hold `count` connections to `port` that send `payload` and then stay idle."""
    with ExitStack() as connections:
        for _ in range(count):
            connections.enter_context(socket.create_connection((LOOPBACK, port))).sendall(payload)
        yield
