"""The options of one exploration, and its budget."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from writeskew.explore.search.portfolio import PortfolioOptions
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.trace.exploration_result import StopReason


class Limits(NamedTuple):
    max_executions: int = 100_000
    max_seconds: float = 60
    step_seconds: float = 10
    """For one statement to end or to block."""


class ExploreOptions(NamedTuple):
    limits: Limits = Limits()
    isolation: str | None = None
    """Of the transactions that name none, as PostgreSQL spells it."""
    preemption_bound: int | None = None
    use_reductions: bool = True
    schedule: str | None = None
    """The text of the only schedule to run."""
    on_execution: Callable[[int], None] | None = None
    """Called with the number of each execution, from 1, before it starts."""
    ignore: Sequence[str] = ()
    """Each a `table.column` or `table.*` that serial equivalence leaves out."""
    portfolio: PortfolioOptions = PortfolioOptions()


class Budget:
    def __init__(self, options: ExploreOptions) -> None:
        self.limits = options.limits
        self.execution_count = 0
        self._on_execution = options.on_execution
        self._start_time = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def start_execution(self) -> None:
        if self.execution_count >= self.limits.max_executions:
            message = f"The budget of {self.limits.max_executions:,} orders ran out."
            raise SearchAbortedError(StopReason.EXECUTION_LIMIT, message)
        self.check_time()
        self.execution_count += 1
        if self._on_execution:
            self._on_execution(self.execution_count)

    def check_time(self) -> None:
        if self.elapsed_seconds > self.limits.max_seconds:
            message = f"The budget of {self.limits.max_seconds:g} s ran out."
            raise SearchAbortedError(StopReason.TIME_LIMIT, message)
