"""The application of a scan file: its server process, its commands and the requests to it."""

import os
import socket
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

import psutil

from writeskew.errors import WriteskewError
from writeskew.explore.application.thread_status import count_background_switches, wait_until_asleep
from writeskew.explore.scan.probe_listener import ProbeListener
from writeskew.explore.scan.process_group import ProcessGroup, is_alive
from writeskew.explore.scan.scan_file import HttpRequest, ScanFile

_HOST = "127.0.0.1"
_ADDRESSES_THAT_INCLUDE_HOST = (_HOST, f"::ffff:{_HOST}", "0.0.0.0", "::")
_POLL_SECONDS = 0.02
_BOOT_QUIET_SECONDS = 0.1
_BOOT_TIMEOUT_SECONDS = 5
_MAX_QUOTED_BODY_BYTES = 200


class ApplicationError(WriteskewError):
    """A command of the scan file failed, so that the scan cannot continue."""


class OperationError(WriteskewError):
    """An operation ended with a 5xx status, no response, or a non-zero exit code."""


class Application:
    """The processes that `scan_file` describes, connected to the database at `database_url`."""

    def __init__(self, scan_file: ScanFile, database_url: str) -> None:
        self._scan_file = scan_file
        with socket.create_server((_HOST, 0)) as probe:
            self._port: int = probe.getsockname()[1]
        self._environment = _build_environment(database_url, self._port)
        self.probes = ProbeListener()
        self._group = self._create_group()
        self._is_started = False
        self._listener: psutil.Process | None = None
        self._earlier_log = ""
        self.has_run_command = False
        """In this execution. What a command leaves behind has no probe."""

    def close(self) -> None:
        self._group.close()
        self.probes.close()

    def is_probed(self) -> bool:
        """Return whether the timers of all processes can be listed, launchers such as sh apart."""
        return self._list_working_pids() <= self.probes.list_pids()

    def is_idle(self, seconds: float) -> bool:
        """Return whether the probes show that nothing is pending for the next `seconds`."""
        if self.has_run_command or not self._listener:
            return False
        if self._listener.pid not in self.probes.list_idle_pids(seconds):
            return False
        # No probe sees a job in the thread pool, such as a password hash.
        pids = self._list_working_pids()
        switch_count = count_background_switches(pids)
        return (
            switch_count is not None
            and pids <= self.probes.list_idle_pids(seconds)
            and switch_count == count_background_switches(pids)
        )

    def take_log(self) -> str:
        """Return the last lines that the processes printed since the previous call."""
        log, self._earlier_log = self._group.take_log() or self._earlier_log, ""
        return log

    def ensure_running(self) -> None:
        """Start the server if it has not been started, or if it has exited."""
        if self._is_started and not self._is_server_alive():
            self.stop()
        if self._scan_file.command and not self._is_started:
            self._start_server(self._scan_file.command)
            self._is_started = True
            # A worker may set timers after its server is ready, and they are no request's.
            wait_until_asleep(self._list_working_pids, _BOOT_QUIET_SECONDS, _BOOT_TIMEOUT_SECONDS)

    def stop(self) -> None:
        """End all processes. `ensure_running` starts the server again."""
        self._earlier_log = self.take_log()
        self._group.close()
        self._group = self._create_group()
        self._is_started = False

    def run_hook(self, key: str, command: str) -> None:
        """Run the `command` that the scan file has under `key`, which must succeed."""
        if exit_code := self._group.start_command(command).wait():
            raise self._create_error(f"{key} exited with {exit_code}.")

    def run_command(self, command: str) -> None:
        self.has_run_command = True
        if exit_code := self._group.start_command(command).wait():
            raise OperationError(f"`{command}` exited with {exit_code}")

    def send_request(self, request: HttpRequest, timeout_seconds: float | None = None) -> int:
        """Return the status of `request`. No redirect is followed, and no proxy is used."""
        description = f"{request.method} {request.path}"
        if not (self._listener and is_alive(self._listener)):  # The port may have a new owner.
            raise OperationError(f"{description} was not sent, because the server has exited")
        try:
            with closing(HTTPConnection(_HOST, self._port, timeout_seconds)) as connection:
                connection.request(request.method, request.path, request.body, request.headers)
                response = connection.getresponse()
                body = response.read()
        except (OSError, HTTPException) as error:
            raise OperationError(f"{description} got no response: {error}") from None
        if response.status >= 500:
            excerpt = " ".join(body[:_MAX_QUOTED_BODY_BYTES].decode(errors="replace").split())
            raise OperationError(f"{description} returned {response.status} {excerpt}".strip())
        return response.status

    def _list_working_pids(self) -> set[int]:
        return self._group.list_leaf_pids() | ({self._listener.pid} if self._listener else set())

    def _create_group(self) -> ProcessGroup:
        return ProcessGroup(self._scan_file.path.parent, self._environment)

    def _create_error(self, cause: str) -> ApplicationError:
        log = self.take_log()
        output = f"Its last output:\n{log}" if log else "It printed nothing."
        return ApplicationError(f"{self._scan_file.path}: {cause} {output}")

    def _is_server_alive(self) -> bool:
        return self._server.poll() is None and (not self._listener or is_alive(self._listener))

    def _start_server(self, command: str) -> None:
        variables = self.probes.build_variables(self._environment)
        self._server = self._group.start_command(command, **variables)
        timeout_seconds = self._scan_file.ready_seconds
        deadline = time.monotonic() + timeout_seconds
        while cause := self._find_unready_cause(max(deadline - time.monotonic(), 1)):
            if (exit_code := self._server.poll()) is not None:
                raise self._create_error(
                    f"app.command exited with {exit_code} before it was ready. It must stay in "
                    "the foreground."
                )
            if time.monotonic() > deadline:
                raise self._create_error(
                    f"app.command was not ready within ready_seconds = {timeout_seconds}: {cause}."
                )
            time.sleep(_POLL_SECONDS)

    def _find_unready_cause(self, timeout_seconds: float) -> str | None:
        listeners = self._find_listeners()
        addresses = ((host, self._port) for host in _ADDRESSES_THAT_INCLUDE_HOST)
        self._listener = next(filter(None, map(listeners.get, addresses)), None)
        if not self._listener:
            actual = ", ".join(f"{host} port {port}" for host, port in listeners) or "no port"
            return f"it listens on {actual}, and not on {_HOST} at $PORT ({self._port})"
        if not (path := self._scan_file.ready_path):
            return None
        try:
            status = self.send_request(HttpRequest("GET", path), timeout_seconds)
        except OperationError as error:
            return str(error)
        return f"GET {path} returned {status}" if status >= 400 else None

    def _find_listeners(self) -> dict[tuple[str, int], psutil.Process]:
        """Map each address on which our processes listen to the oldest process that holds it."""
        listeners: dict[tuple[str, int], psutil.Process] = {}
        for process in self._group.list_processes():
            with suppress(psutil.Error):
                for connection in process.net_connections("tcp"):
                    if connection.status == psutil.CONN_LISTEN and connection.laddr:
                        listeners.setdefault((connection.laddr.ip, connection.laddr.port), process)
        return listeners


def _build_environment(database_url: str, port: int) -> dict[str, str]:
    """Return the environment of the commands, in which no variable names another database."""
    address = urlsplit(database_url)
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PG") and name != "WRITESKEW_DSN"
    }
    return inherited | {
        "DATABASE_URL": database_url,
        "PORT": str(port),
        "PGHOST": str(address.hostname),
        "PGPORT": str(address.port),
        "PGUSER": str(address.username),
        "PGPASSWORD": str(address.password),
        "PGDATABASE": address.path.removeprefix("/"),
    }
