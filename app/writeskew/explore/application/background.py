"""Clients that use the database on their own initiative, such as queue pollers and listeners.

A client is in the background if it sends statements while no callable runs. The first statement
of its next transaction is then held until the search ends, so it cannot disturb an execution.
"""

import time
from collections.abc import Callable, Iterator

from writeskew.explore.application.determinism import get_template, truncate_sql
from writeskew.explore.application.transport import is_data_request
from writeskew.explore.proxy.connection import ProxyConnection
from writeskew.explore.proxy.server import Proxy

_POLL_SECONDS = 0.005
_TRANSACTION_TIMEOUT_SECONDS = 0.5


class BackgroundClients:
    """What is known of a sandbox's background clients, and which of them are held."""

    def __init__(self, proxy: Proxy) -> None:
        self.was_observed = False
        self.held: dict[ProxyConnection, str] = {}
        """Each held connection, with the template of its statement."""
        self._proxy = proxy
        self.templates: set[str] = set()
        self.client_count = 0
        self._last_hold_time = 0.0
        self._interval_templates: set[str] = set()
        """Sent again while an earlier copy is held, as by JavaScript's setInterval."""
        self._session_templates: set[str] = set()
        """Sent by a session too, so that they do not identify a background client."""
        self._has_dropped_notifications = False

    def start_exploration(self) -> None:
        self._has_dropped_notifications = False
        for connection in self._proxy.connections:
            connection.deferred_notifications = []

    def end_exploration(self) -> None:
        self.held.clear()
        for connection in self._proxy.connections:
            connection.discard_notifications()

    def observe(self, drain_seconds: float, watch_seconds: float) -> bool:
        """Serve all clients for `drain_seconds`, so that leftover work ends, then hold the others.

        The first observation skips the second phase if the first saw no statement. Return whether
        another client is held.
        """
        held_count, templates = len(self.held), self.collect_templates(drain_seconds)
        if templates or self.was_observed:
            self._watch(watch_seconds, drain_seconds)
        self.was_observed = True
        if len(self.held) > held_count:
            self.templates |= templates | {*self.held.values()}
            self.client_count = len({*self.held.values()})
        return len(self.held) > held_count

    def hold_new_clients(self, watch_seconds: float) -> bool:
        """Hold the clients that send within `watch_seconds`, and return whether there is one."""
        held_count = len(self.held)
        self._serve(watch_seconds, self._hold)
        self.templates |= {*self.held.values()}
        self.client_count = max(self.client_count, len({*self.held.values()}))
        return len(self.held) > held_count

    def collect_templates(self, seconds: float) -> set[str]:
        """Serve all clients for `seconds`, and return the first statements of transactions."""
        templates = set[str]()
        self._serve(seconds, lambda _, template: templates.add(template))
        return templates

    def hold_known_clients(self) -> None:
        """Let the clients that an earlier exploration found end their open transactions."""
        if self.templates:
            self._serve(0, self._hold)

    def hold_if_background(self, connection: ProxyConnection) -> bool:
        """Hold `connection`, whose next request starts a transaction, if a known client sent it."""
        if not (self.templates and is_data_request(connection)):
            return False
        template = get_next_template(connection)
        is_expected = len({*self.held.values()}) < self.client_count and (
            template not in self.held.values()
        )
        if template in self.templates - self._session_templates and (
            is_expected or template in self._interval_templates
        ):
            self.held[connection], self._last_hold_time = template, time.monotonic()
        return connection in self.held

    def release_to_session(self, start_time: float) -> None:
        """Give a stalled session the notifications, and a request held since `start_time`."""
        if self.held and self._last_hold_time > start_time:
            self._last_hold_time = 0
            self._session_templates.add(self.held.popitem()[1])
        for connection in self._proxy.connections:
            if connection.deferred_notifications:
                connection.client.send(connection.deferred_notifications)
                connection.deferred_notifications.clear()

    def end_execution(self) -> None:
        """Drop the notifications, and serve repeated requests before they exhaust a pool."""
        for connection in self._proxy.connections:
            if connection.deferred_notifications:
                self._has_dropped_notifications = True
                connection.deferred_notifications.clear()
        first_holders = {template: each for each, template in reversed(self.held.items())}
        if len(first_holders) < len(self.held):
            self.held = {each: template for template, each in reversed(first_holders.items())}
            self._serve(0, lambda *_: None)

    def iter_assumptions(self) -> Iterator[str]:
        for template in dict.fromkeys(self.held.values()):
            yield (
                f"The background client that sends [{truncate_sql(template)}] was held during the "
                "search and takes no part in the race. To race it, pass one of its iterations as "
                "a callable."
            )
        if self._has_dropped_notifications:
            yield (
                "Notifications were not delivered to the background connection that listens for "
                "them, so its reaction takes no part in the race."
            )

    def _watch(self, timeout_seconds: float, quiet_seconds: float) -> None:
        """Hold new clients until `timeout_seconds` pass, or `quiet_seconds` after the last."""
        deadline = time.monotonic() + timeout_seconds

        def hold_first(connection: ProxyConnection, template: str) -> None:
            nonlocal deadline
            if template not in self.held.values():
                deadline = time.monotonic() + min(quiet_seconds, timeout_seconds)
                self._hold(connection, template)
            elif template not in self._interval_templates:
                self._interval_templates.add(template)
                self._hold(connection, template)

        while time.monotonic() < deadline:
            self._serve(_POLL_SECONDS, hold_first)

    def _hold(self, connection: ProxyConnection, template: str) -> None:
        self.held[connection] = template

    def _serve(
        self,
        seconds: float,
        on_first_step: Callable[[ProxyConnection, str], None],
    ) -> None:
        """Serve clients for `seconds`, and until the transactions that they began have ended."""
        deadline = time.monotonic() + seconds
        connections = self._proxy.connections
        started = {each for each in connections if each.is_in_transaction} - self.held.keys()
        served = set(started)  # Also those that have sent only BEGIN or a driver's look-up.
        while True:
            self._proxy.poll(0)
            for connection in connections:
                while connection not in self.held and connection.peek_request():
                    if connection not in started and is_data_request(connection):
                        on_first_step(connection, get_next_template(connection))
                        if connection in self.held:
                            break
                        started.add(connection)
                    connection.forward_request()
                    served.add(connection)
                    if not (connection.is_in_transaction or connection.is_in_batch):
                        started.discard(connection)
                        served.discard(connection)
            grace_seconds = _TRANSACTION_TIMEOUT_SECONDS if served - self.held.keys() else 0
            if time.monotonic() >= deadline + grace_seconds:
                return
            self._proxy.poll(_POLL_SECONDS)


def get_next_template(connection: ProxyConnection) -> str:
    request = connection.peek_request()
    assert request
    return get_template(request.statement.sql)
