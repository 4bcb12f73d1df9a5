"""Talks to the probes in `probes/`, which a scan preloads into the server's processes.

A probe connects to the Unix socket that WRITESKEW_PROBE names, and sends its process ID as a line.
Requests and responses are lines of JSON. A request is `[id, offset_seconds, listing]`: the timer to
fire, or 0, and how far ahead the process's clocks are from now on. In the response, `timers` has
the ID and the other fields of a `ServerTimer` for each that is then pending. For the next
`idle_seconds`, only a request, the database or a thread that is still running can make the process
run any code.

Unless `listing` is null, `variables` has the fields of each `TimerVariable` of the timers that were
set at start-up. It is "starting" during that phase, and "running" afterwards. `blocked_work`
then describes each thread or outgoing request that waits for something that the probe cannot end.

For an uncaught exception, a probe appends `[message, sqlstate]` to the file that has the socket's
path and the suffix `.exceptions`, as its process may be about to exit.
"""

import json
import os
import socket
import tempfile
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from writeskew.errors import WriteskewError
from writeskew.explore.application.server_timers import ServerTimer, TimerKind
from writeskew.explore.application.teardown import ABANDONED_MESSAGE
from writeskew.explore.application.thread_status import wait_until_asleep
from writeskew.explore.application.timer_variables import JobTrigger, TimerVariable

_PROBE_DIRECTORY = Path(__file__).with_name("probes")
_RESPONSE_TIMEOUT_SECONDS = 1
_LISTING_TIMEOUT_SECONDS = 10
_CALLBACK_TIMEOUT_SECONDS = 0.5
_RECEIVE_BYTES = 65_536


class BackgroundError(WriteskewError):
    """An exception that has escaped from a thread, a task or a callback of the server."""

    def __init__(self, message: str, sqlstate: str | None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class _Probe:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.pid: int | None = None
        self.timers: list[ServerTimer] = []
        self.idle_seconds = 0.0
        self._is_awaiting_line = True
        self._buffer = b""

    def send_request(self, fired_id: int, offset_seconds: float, listing: str | None = None) -> Any:
        """Return None and keep the timers while the process is blocked, as by a child process."""
        self.idle_seconds = 0
        with suppress(BlockingIOError, TimeoutError):
            if self._is_awaiting_line:
                self._read_line(0 if self.pid else _RESPONSE_TIMEOUT_SECONDS)
            self.connection.sendall(
                json.dumps([fired_id, offset_seconds, listing]).encode() + b"\n"
            )
            self._is_awaiting_line = True
            timeout_seconds = _LISTING_TIMEOUT_SECONDS if listing else _RESPONSE_TIMEOUT_SECONDS
            response = self._read_line(timeout_seconds)
            self.idle_seconds = response["idle_seconds"]
            return response
        return None

    def _read_line(self, timeout_seconds: float) -> Any:
        self.connection.settimeout(timeout_seconds)
        while not self._buffer.endswith(b"\n"):
            if not (data := self.connection.recv(_RECEIVE_BYTES)):
                raise ConnectionResetError
            self._buffer += data
        message, self._buffer, self._is_awaiting_line = json.loads(self._buffer), b"", False
        if self.pid is None:
            self.pid = message
        else:
            self.timers = [
                ServerTimer((self, timer_id), site, is_library_timer, TimerKind(kind), *durations)
                for timer_id, site, is_library_timer, kind, *durations in message["timers"]
            ]
        return message


class ProbeListener:
    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="writeskew-")
        self._path = str(Path(self._directory.name, "probe"))
        self._listener = socket.create_server(self._path, family=socket.AF_UNIX)
        self._listener.setblocking(False)
        self._probes: list[_Probe] = []
        self._clock_offsets: Mapping[Hashable, float] = {}

    def close(self) -> None:
        for probe in self._probes:
            probe.connection.close()
        self._listener.close()
        self._directory.cleanup()

    def build_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that add the probes to a process with that `environment`."""
        script = json.dumps(str(_PROBE_DIRECTORY / "timers.cjs"), ensure_ascii=False)
        python_path = filter(None, [str(_PROBE_DIRECTORY), environment.get("PYTHONPATH")])
        return {
            "WRITESKEW_PROBE": self._path,
            "NODE_OPTIONS": f"--require {script} {environment.get('NODE_OPTIONS', '')}",
            "PYTHONPATH": os.pathsep.join(python_path),
        }

    def list_pids(self) -> set[int]:
        """Return the IDs of the processes that have a working probe."""
        self.exchange_timers(None, self._clock_offsets)
        return {probe.pid for probe in self._probes if probe.pid}

    def list_idle_pids(self, seconds: float) -> set[int]:
        """Return the IDs of the processes that have nothing pending for the next `seconds`."""
        pids = self.list_pids()  # Each worker thread of Node.js has a probe of its own.
        return pids - {probe.pid for probe in self._probes if probe.idle_seconds <= seconds}

    def list_variables(self, has_started: bool) -> list[TimerVariable]:
        return [
            TimerVariable(probe, site, name, digest, can_write, JobTrigger(trigger))
            for probe, response in self._request_listings(has_started=has_started)
            for site, name, digest, can_write, trigger in response["variables"]
        ]

    def list_blocked_work(self, *, has_started: bool = True) -> list[str]:
        responses = self._request_listings(has_started=has_started)
        return [each for _, response in responses for each in response["blocked_work"]]

    def take_exceptions(self) -> list[BackgroundError]:
        """Return those that have escaped in the server since the previous call."""
        path = Path(f"{self._path}.exceptions")
        if not path.exists():
            return []
        lines = path.replace(path.with_suffix(".taken")).read_text().split("\n")[:-1]
        return [
            BackgroundError(*json.loads(line)) for line in lines if ABANDONED_MESSAGE not in line
        ]

    def has_exited(self, timer: ServerTimer) -> bool:
        """Return whether the process of `timer` had exited at the latest exchange."""
        return timer.key[0] not in self._probes

    def exchange_timers(
        self, fired: ServerTimer | None, clock_offsets: Mapping[Hashable, float]
    ) -> list[ServerTimer]:
        """Give each process its clock offset, fire `fired`, and return the pending timers."""
        self._clock_offsets = clock_offsets
        with suppress(BlockingIOError):
            while True:
                self._probes.append(_Probe(self._listener.accept()[0]))
        owner, fired_id = fired.key if fired else (None, 0)
        for probe in [*self._probes]:
            try:
                probe.send_request(fired_id if probe is owner else 0, clock_offsets.get(probe, 0))
            except ConnectionError:
                probe.connection.close()
                self._probes.remove(probe)
        if fired:  # On a busy machine, its callback may still be waiting for a CPU.
            pids = [probe.pid for probe in self._probes if probe is owner and probe.pid]
            wait_until_asleep(lambda: pids, 0, _CALLBACK_TIMEOUT_SECONDS)
        return [timer for probe in self._probes for timer in probe.timers]

    def _request_listings(self, *, has_started: bool) -> Iterator[tuple[_Probe, Any]]:
        self.exchange_timers(None, self._clock_offsets)  # A blocked process then costs no timeout.
        listing = "running" if has_started else "starting"
        for probe in self._probes:
            with suppress(ConnectionError):
                if response := probe.send_request(0, self._clock_offsets.get(probe, 0), listing):
                    yield probe, response
