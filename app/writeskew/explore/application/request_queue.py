"""Decides which request of a session is served next, and when the session has ended.

Only one session runs at a time, so a request that arrives belongs to it. That holds only if the
session has nothing else on its way when it pauses or ends. So the queue gathers the requests that
are sent in parallel, and waits for the work that the callable leaves behind.
"""

import time
from collections import Counter
from collections.abc import Callable

from writeskew.explore.application.background import get_next_template
from writeskew.explore.application.call_stack import find_call_site
from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.determinism import (
    HistoryDigest,
    mask_volatile_values,
    truncate_sql,
)
from writeskew.explore.application.observations import RestartSearchError, StrayRequestError
from writeskew.explore.application.workers import Worker
from writeskew.explore.proxy.connection import ProxyConnection
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.trace.exploration_result import StopReason

_POLL_SECONDS = 0.002
_LOCK_CHECK_SECONDS = 0.1
_FIRED_TIMER_SECONDS = 0.05
"""The least wait for the statement of a timer that has been fired early."""
_NOTIFICATION_WAIT = (
    "a notification after its LISTEN. No other session runs meanwhile, so give that wait a short "
    "timeout, and let a rule judge whether the notification was lost"
)
_OTHER_WAITS = (
    "an empty pool, a semaphore or another process's mutex that a paused session holds, or for a "
    "background worker, which the search holds"
)


class RequestQueue:
    """The requests of one call. `index` is its session's, and `get_history` gives its progress."""

    def __init__(
        self,
        name: str,
        index: int,
        registry: ConnectionRegistry,
        get_history: Callable[[], HistoryDigest],
        is_step: Callable[[ProxyConnection], bool],
    ) -> None:
        self._name = name
        self._index = index
        self._worker: Worker = registry.workers[index]
        self._registry = registry
        self._timing = registry.timing
        self._observations = registry.observations
        self._get_history = get_history
        self._is_step = is_step
        self._queued: list[ProxyConnection] = []
        """Connections whose steps were sent in parallel, in the order of serving them."""
        self._current: ProxyConnection | None = None
        """The connection of the latest step."""
        self._is_statement_incomplete = self._is_parallel = False
        self._wait_start: float | None = None
        self._has_seen_work = False
        self._quiet_start: float | None = None
        """When the callable was seen to have returned, or a timer was last fired."""
        self._busy_seconds = 0.0
        """For how long after `_quiet_start` the server may have had something pending."""
        self._timer_firings: Counter[str] = Counter()
        self._fired_sites: set[str] = set()
        """Those of the server's timers that have been fired since the latest step."""

    def wait_for_request(self) -> ProxyConnection | None:
        """Return the connection with the next request, or None at the end or for an effect."""
        registry = self._registry
        if self._wait_start is None:
            self._finish_step()
            self._wait_start = time.monotonic()
        arrival_count, arrival_time, self._quiet_start = 0, 0.0, None
        while True:
            has_returned = not self._worker.is_busy
            if has_returned:
                registry.proxy.poll(0)
            requesting = [*registry.iter_requesting_connections(self._index)]
            registry.reservations |= dict.fromkeys(requesting, self._index)
            arrivals = [each for each in requesting if each not in self._queued]
            if arrivals:
                self._check_for_poller(arrivals[0], has_returned)
            if connection := next((each for each in arrivals if not self._is_step(each)), None):
                return connection
            now = time.monotonic()
            if len(arrivals) > arrival_count or not arrival_time:
                arrival_count, arrival_time = len(arrivals), now
            if selected := self._select_step(arrivals, now - arrival_time, now - self._wait_start):
                if has_returned and not registry.has_stepped(selected):
                    self._record_late_request(selected)
                return self._start_step(selected)
            if arrivals or self._queued:
                pass
            elif registry.effects.has_new_waiter:
                self._wait_start = None
                return None
            elif not has_returned:
                self._handle_silence(now - self._wait_start)
            elif self._has_ended(now, now - self._wait_start):
                return None
            is_timed = has_returned or arrivals or self._queued
            registry.proxy.poll(_POLL_SECONDS if is_timed else _LOCK_CHECK_SECONDS)

    def clear(self) -> None:
        """Forget the pending requests, whose connections a crash closes."""
        self._queued, self._current, self._wait_start = [], None, None
        self._is_parallel = False

    def _start_step(self, connection: ProxyConnection) -> ProxyConnection:
        request = connection.peek_request()
        assert request
        self._is_statement_incomplete = bool(request.statement.sql) and not request.is_execution
        self._is_parallel |= bool(self._queued)
        self._current, self._wait_start = connection, None
        self._registry.server_timers.record_firings(self._fired_sites, has_statement=True)
        self._fired_sites = set()
        return connection

    def _finish_step(self) -> None:
        connection = self._current
        if connection is None:
            return
        if self._is_parallel and self._registry.has_written(connection):
            self._observations.parallel_writers.add(self._name)
        if not self._is_statement_incomplete:
            self._is_parallel = False

    def _select_step(
        self, arrivals: list[ProxyConnection], quiet_seconds: float, waited_seconds: float
    ) -> ProxyConnection | None:
        """Return the connection to serve, or None if more requests may be on their way."""
        current, timing = self._current, self._timing
        # One branch of parallel work finishes its transaction before the next is served.
        is_continuing = current and (
            self._is_statement_incomplete
            or current.is_in_batch
            or (self._queued and current.is_in_transaction)
        )
        if is_continuing and current in arrivals:
            return current
        count = len(arrivals) + len(self._queued)
        if not count or (is_continuing and self._queued and waited_seconds < timing.settle_seconds):
            return None
        history = self._get_history()
        key = history.normalized if timing.distinguishes_results else history.path
        expected_count = self._observations.request_counts.get(history.normalized)
        if expected_count:
            if count < expected_count and waited_seconds < self._registry.step_seconds:
                return None
        elif self._queued or count > 1 or key not in timing.sequential_histories:
            for connection in arrivals:
                timing.classify_client(connection)
            if self._registry.may_send_in_parallel(self._worker) and (
                quiet_seconds < timing.gather_seconds
                or (waited_seconds < timing.settle_seconds and self._registry.is_about_to_send())
            ):
                return None
        if count > 1 and not self._queued and key in timing.sequential_histories:
            raise StrayRequestError(get_next_template(arrivals[-1]))
        if count == 1 and not self._queued:
            timing.sequential_histories.add(key)
            return arrivals[0]
        self._observations.request_counts[history.normalized] = count
        arrivals.sort(key=_get_sort_key)
        self._queued += self._observations.order_parallel_requests(self._index, arrivals)
        self._is_parallel = True
        return self._queued.pop(0)

    def _check_for_poller(self, connection: ProxyConnection, has_returned: bool) -> None:
        # Only once, since a thread that polls a list of jobs sends a session's own statements.
        if not self._observations.has_suspected_poller and self._registry.has_unknown_poller():
            self._observations.has_suspected_poller = True
            raise StrayRequestError(get_next_template(connection), is_late=has_returned)

    def _record_late_request(self, connection: ProxyConnection) -> None:
        template = get_next_template(connection)
        is_explained = self._has_seen_work or template in self._timing.late_templates
        if not (is_explained or self._registry.activity.find_own_work(False)):
            raise StrayRequestError(template, is_late=True)
        self._observations.continued_histories.add(self._get_history().normalized)

    def _handle_silence(self, waited_seconds: float) -> None:
        """Look for what the callable is blocked on, as it has neither sent a request nor ended."""
        registry = self._registry
        if waited_seconds < _LOCK_CHECK_SECONDS:
            return
        if registry.python_locks.detect_contended_lock(self._worker.get_stack()):
            raise RestartSearchError
        if waited_seconds > self._timing.settle_seconds:
            registry.background.release_to_session(time.monotonic() - waited_seconds)
        if waited_seconds > registry.step_seconds:
            location = find_call_site(self._worker.get_stack()).location
            is_listening = any(
                each in registry.listeners for each in registry.get_connections(self._index)
            )
            raise SearchAbortedError(
                StopReason.STEP_TIMEOUT,
                f"{self._name} neither sent a statement nor returned within step_seconds="
                f"{registry.step_seconds:g}{f', and is at {location}' if location else ''}. It may "
                f"be waiting for {_NOTIFICATION_WAIT if is_listening else _OTHER_WAITS}.",
            )

    def _has_ended(self, now: float, waited_seconds: float) -> bool:
        """Return whether the session, whose callable has returned, is over."""
        timers = self._registry.server_timers
        if self._quiet_start is None:
            self._quiet_start, self._busy_seconds = now, 0
        quiet_seconds = now - self._quiet_start
        if self._fired_sites and quiet_seconds < _FIRED_TIMER_SECONDS:
            return False
        if not self._has_settled(quiet_seconds, waited_seconds):
            return False
        if site := timers.fire_session_timer(self._timer_firings, self._fired_sites):
            self._fired_sites.add(site)
            self._has_seen_work, self._quiet_start = True, None
            return False
        if self._get_history().normalized in self._observations.continued_histories:
            return waited_seconds > self._registry.step_seconds
        timers.record_firings(self._fired_sites, has_statement=False)
        timers.check_sites()
        return True

    def _has_settled(self, quiet_seconds: float, waited_seconds: float) -> bool:
        """Return whether no statement is on its way, after `quiet_seconds` without one."""
        registry, timing, history = self._registry, self._timing, self._get_history()
        connections = [
            each for each in registry.get_connections(self._index) if not each.is_disconnected
        ]
        open_transactions = [each for each in connections if registry.has_stepped(each)]
        state = bool(connections), bool(open_transactions), frozenset(self._fired_sites)
        is_known = (history.normalized, state) in timing.quiet_endings
        if not is_known and registry.is_about_to_send() and waited_seconds < registry.step_seconds:
            self._busy_seconds = quiet_seconds
            return False
        if work := registry.activity.find_own_work(includes_processes=not is_known):
            self._has_seen_work = True
            self._wait_for_work(work, waited_seconds)
            return False
        if is_known:
            return True
        if history.normalized in self._observations.continued_histories and not self._fired_sites:
            return waited_seconds > registry.step_seconds
        if registry.has_invisible_work(self._worker):
            is_path_known = (history.path, state) in timing.quiet_endings
            wait_seconds = timing.settle_seconds
            if timing.has_external_clients and any(map(registry.has_written, open_transactions)):
                wait_seconds = registry.step_seconds
            elif is_path_known and not timing.distinguishes_results:
                wait_seconds = timing.gather_seconds
            elif timing.can_skip_settling():
                wait_seconds = min(self._busy_seconds + timing.gather_seconds, wait_seconds)
            else:
                self._busy_seconds = quiet_seconds
            if quiet_seconds < wait_seconds:
                return False
            timing.extend_watch(timing.settle_seconds - wait_seconds)
            if not is_path_known:
                timing.last_new_ending_time = time.monotonic()
        elif registry.activity.has_other_threads and quiet_seconds < timing.gather_seconds:
            return False
        timing.quiet_endings |= {(history.normalized, state), (history.path, state)}
        return True

    def _wait_for_work(self, work: dict[object, str], waited_seconds: float) -> None:
        registry = self._registry
        if waited_seconds > _LOCK_CHECK_SECONDS and registry.python_locks.detect_contended_lock([]):
            raise RestartSearchError
        if waited_seconds > self._timing.settle_seconds:
            registry.background.release_to_session(time.monotonic() - waited_seconds)
            if registry.background.held:
                registry.activity.ignore_background_work(work)
        if waited_seconds <= registry.step_seconds:
            return
        description = truncate_sql(", ".join(work.values()))
        # What the first call starts for good is a service. What every call starts is its work.
        if self._observations.services:
            raise SearchAbortedError(
                StopReason.STEP_TIMEOUT,
                f"{self._name} left work behind that neither sent a statement nor ended within "
                f"step_seconds={registry.step_seconds:g}: {description}.",
            )
        self._observations.services = description
        registry.activity.ignore_work(work)


def _get_sort_key(connection: ProxyConnection) -> tuple[str, str]:
    request = connection.peek_request()
    assert request
    return mask_volatile_values(request.statement.sql), repr(request.statement.values)
