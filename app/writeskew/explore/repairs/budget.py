"""The budget that all the searches for the fixes of one file share."""

import time

from writeskew.explore.runtime.options import ExploreOptions
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.trace.exploration_result import StopReason


class SharedBudget:
    """Each search gets a fraction of the remainder, so that a slow one cannot starve the others."""

    def __init__(self, options: ExploreOptions) -> None:
        self._options = options._replace(schedule=None, preemption_bound=None)
        self._deadline = time.monotonic() + options.limits.max_seconds
        self._execution_count = 0

    def allocate_options(self, fraction: float) -> ExploreOptions:
        """Return the options of one search, whose limits are `fraction` of the remainder."""
        limits = self._options.limits
        seconds = round((self._deadline - time.monotonic()) * fraction, 2)
        execution_count = int((limits.max_executions - self._execution_count) * fraction)
        if seconds <= 0 or execution_count <= 0:
            reason = StopReason.TIME_LIMIT if seconds <= 0 else StopReason.EXECUTION_LIMIT
            raise SearchAbortedError(reason, "The budget ran out.")
        limits = limits._replace(max_seconds=seconds, max_executions=execution_count)
        return self._options._replace(limits=limits, on_execution=self._count_execution)

    def _count_execution(self, _: int) -> None:
        self._execution_count += 1
        if self._options.on_execution:
            self._options.on_execution(self._execution_count)
