"""How long to wait for statements that nothing announces, such as those of another process's timer.

Each wait is paid once for a sandbox: a history that ended quietly is not waited for again.
"""

import time
from collections.abc import Callable, Hashable

import psutil

from writeskew.explore.proxy.connection import ProxyConnection

DEFAULT_SETTLE_SECONDS = 0.5
_DEFAULT_GATHER_SECONDS = 0.02
_MAX_GATHER_SECONDS = 0.5
_PORT_LISTING_ATTEMPTS = 3
"""The system's list of sockets may omit one while others open and close."""


class Timing:
    def __init__(self) -> None:
        self.settle_seconds = DEFAULT_SETTLE_SECONDS
        """The wait for further statements after a callable has returned."""
        self.gather_seconds = _DEFAULT_GATHER_SECONDS
        """The wait for statements that are sent in parallel with one that has arrived."""
        self.has_external_clients = False
        self.distinguishes_results = False
        """Waits are repeated for each history of results, and not only of statements."""
        self.quiet_endings: set[Hashable] = set()
        self.sequential_histories: set[bytes] = set()
        """Those after which a single request arrived."""
        self.late_templates: set[str] = set()
        """Statements that follow a callable's return, and that no background client sends."""
        self.stray_templates: set[str] = set()
        """Statements that have arrived out of turn, and that no session was found to send."""
        self.vanished_writes: set[str] = set()
        """Those that the latest exploration has seen only in searches that it has restarted."""
        self.watch_deadline = 0.0
        """Until then, a timer that a finished session has set may still fire."""
        self.defers_watch = False
        """A scan watches until `watch_deadline` by itself, while it explores other pairs."""
        self.has_stated_settle_seconds = False
        """The user has said how late a statement may be."""
        self.last_new_ending_time = 0.0
        """When a session last ended after a sequence of statements that was new."""
        self.is_server_idle: Callable[[float], bool] = lambda _: False
        """A scan asks its probes whether nothing is pending for that many seconds."""
        self._local_ports: set[int] = set()

    def classify_client(self, connection: ProxyConnection) -> None:
        """Record whether the client of `connection` is in another process."""
        port = connection.client_address[1]
        if self.has_external_clients or port in self._local_ports:
            return
        for _ in range(_PORT_LISTING_ATTEMPTS):
            sockets = psutil.Process().net_connections("tcp4")
            self._local_ports = {each.laddr.port for each in sockets}
            connection.client.read()
            if port in self._local_ports or connection.client.is_disconnected:
                return
        self.has_external_clients = True

    def can_skip_settling(self) -> bool:
        """Return whether the server is seen to be idle, and nothing says to wait all the same."""
        must_wait = self.has_stated_settle_seconds or self.distinguishes_results
        return not must_wait and self.is_server_idle(self.settle_seconds)

    def extend_watch(self, seconds: float) -> None:
        self.watch_deadline = max(self.watch_deadline, time.monotonic() + seconds)

    def watch_hidden_timers(self, max_delay_seconds: float) -> None:
        """Extend the watch for a process whose timers cannot be listed."""
        if not self.has_stated_settle_seconds:
            deadline = self.last_new_ending_time + max_delay_seconds
            self.watch_deadline = max(self.watch_deadline, deadline)

    def set_settle_seconds(self, seconds: float) -> None:
        self.settle_seconds = seconds
        self.quiet_endings.clear()

    def extend_waits(self, settle_seconds: float) -> None:
        """Forget every wait, as one was too short, and wait at least `settle_seconds` from now."""
        self.set_settle_seconds(max(self.settle_seconds, settle_seconds))
        self.gather_seconds = min(5 * self.gather_seconds, _MAX_GATHER_SECONDS)
        self.distinguishes_results = True
        self.sequential_histories.clear()
