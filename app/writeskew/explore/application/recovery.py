"""Diagnoses why a search was interrupted, and adapts the next one."""

import time

from writeskew.errors import WriteskewError
from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.determinism import (
    DeterminismChecker,
    NondeterminismError,
    get_template,
)
from writeskew.explore.application.observations import StrayRequestError
from writeskew.explore.application.result import Exploration
from writeskew.explore.application.shared_memory import OpaqueMode
from writeskew.explore.runtime.environment import Environment
from writeskew.trace.exploration_result import SearchStop, StopReason

_WATCH_SECONDS = (1.5, 6)
"""How long to watch for background clients after the first interference, and after the second."""


class Recovery:
    def __init__(self, registry: ConnectionRegistry, environment: Environment) -> None:
        self.nondeterminism: SearchStop | None = None
        """Why no proof is possible, although the search goes on to look for a violation."""
        self.earlier_violation: Exploration | None = None
        """Found by an interrupted search. It is dropped if a stray statement may be its cause."""
        self._unexplained_error: NondeterminismError | None = None
        """Has been put down to opaque state, and no search has yet shown both continuations."""
        self._options = environment.options
        self._registry = registry
        self._environment = environment
        self._observations = registry.observations
        self._interference_count = 0
        self._drain_time = time.monotonic()
        """No timer that a session had set before this time is pending."""

    def handle_error(self, error: WriteskewError) -> SearchStop | None:
        """Adapt the next search to `error`, or return why no search can succeed."""
        observations = self._observations
        if isinstance(error, NondeterminismError):
            if observations.random_values.detect_random_literals(error.earlier, error.later):
                return None
            template = get_template(error.earlier)
            if template in observations.read_templates - observations.cached_templates:
                observations.cached_templates.add(template)
                return None
            is_same_statement = template == get_template(error.later)
            is_tested = self._registry.memory.opaque_mode.is_test
            if is_tested or is_same_statement or not self._resolve_interference():
                self._handle_dependence(error)
        if isinstance(error, StrayRequestError) and not self._resolve_interference(error):
            return SearchStop(StopReason.CONCURRENT_REQUESTS, str(error))
        return None

    def check_explanation(self, checker: DeterminismChecker) -> None:
        """Take note of a search that has ended, and whose histories `checker` holds."""
        if self._unexplained_error and checker.has_seen(self._unexplained_error):
            self._unexplained_error = None

    def find_stop(self) -> SearchStop | None:
        error = self._unexplained_error
        return SearchStop(StopReason.NONDETERMINISM, str(error)) if error else None

    def _handle_dependence(self, error: NondeterminismError) -> None:
        """Search every order of the uses of opaque state, unless that has been tried."""
        memory = self._registry.memory
        if memory.opaque_paths and memory.opaque_mode is not OpaqueMode.SHARED:
            memory.set_opaque_mode(OpaqueMode.SHARED)
            self._environment.options, self._unexplained_error = self._options, error
        else:
            self._mark_inconclusive(SearchStop(StopReason.NONDETERMINISM, str(error)))

    def _mark_inconclusive(self, stop: SearchStop) -> None:
        """Look only for a simple violation. No steps commute, as they may share Python state."""
        options = self._environment.options
        bound = 0 if options.preemption_bound == 0 else 1
        self._environment.options = options._replace(use_reductions=False, preemption_bound=bound)
        self.nondeterminism = stop

    def _resolve_interference(self, stray: StrayRequestError | None = None) -> bool:
        """Hold the poller that disturbed the search, or else wait longer for late statements."""
        registry, timing = self._registry, self._registry.timing
        is_late = stray is not None and stray.is_late
        may_have_interference = (
            stray
            or registry.activity.has_seen_work
            or any(map(registry.has_invisible_work, registry.workers))
        )
        if not may_have_interference or (
            self._interference_count >= len(_WATCH_SECONDS) and not is_late
        ):
            return False
        watch_seconds = _WATCH_SECONDS[0 if is_late else self._interference_count]
        # One timer has fired since the last drain, so its copies fire within as long again.
        elapsed_seconds = time.monotonic() - self._drain_time
        drain_seconds = min(max(elapsed_seconds, timing.settle_seconds), registry.step_seconds)
        registry.background.was_observed = True
        has_found_client = registry.background.observe(drain_seconds, watch_seconds)
        self._drain_time = time.monotonic()
        self._environment.restorer.restore()
        registry.backends.clear()
        if stray:
            timing.stray_templates.add(stray.template)
        if stray and is_late:
            timing.late_templates.add(stray.template)
        self._observations.discarded_templates -= registry.background.templates
        if has_found_client or not is_late:
            self._observations.clear_timing()
            self.earlier_violation = None
        if not (has_found_client or is_late):
            self._interference_count += 1
            timing.extend_waits(drain_seconds)
        return True
